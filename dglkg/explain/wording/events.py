"""The English verb for an event, from its name: "bought" for `buy`, "added to the cart" for `AddToCart`."""

from functools import lru_cache

from dglkg.explain.wording.grammar import is_participle, past_tense, words_of

DEFAULT_EVENT = "interact"  # an interaction in data without events, or an item of a visit

# A phrase, and the words in an event's name that call for it.
_NAMES = {
    "liked {item}": "interact like upvote",
    "viewed {item}": "view pv pageview detail detailview",
    "bought {item}": "buy purchase transaction checkout sale",
    "added {item} to the cart": "cart addtocart atc",
    "added {item} to the basket": "basket addtobasket",
    "added {item} to a wish list": "wishlist wish addtowishlist",
    "marked {item} as a favourite": "fav favourite favorite",
    "listened to {item}": "listen",
    "commented on {item}": "comment",
    "subscribed to {item}": "subscribe subscription",
    "searched for {item}": "search",
    "rated {item}": "rating",
    "skipped {item}": "skip",
    "tapped {item}": "tap",
    "starred {item}": "star",
    "saw {item}": "see impression",
}
_REGULAR_VERBS = (
    "book bookmark borrow browse click collect complete dislike download finish follow install love open "
    "order play preview rate rent reserve return review save share stream visit watch"
)
PHRASES = {name: phrase for phrase, names in _NAMES.items() for name in names.split()} | {
    verb: verb.removesuffix("e") + "ed {item}" for verb in _REGULAR_VERBS.split()
}
# With one of these, a name means something other than its verb, as "remove from cart" does.
NEGATIONS = {"remove", "removed", "cancel", "cancelled", "canceled", "delete", "deleted", "not", "no", "un"}


@lru_cache(maxsize=256)
def event_phrase(event: str) -> str:
    """A verb phrase in the past tense, with the placeholder {item}."""
    words = words_of(event)
    if NEGATIONS.isdisjoint(words):
        # The last word is tried first, because it is the verb in "page view" and "book purchase".
        for word in reversed(words):
            for stem in (word, word.removesuffix("s"), word.removesuffix("d"), word.removesuffix("ed")):
                if stem in PHRASES:
                    return PHRASES[stem]
        if len(words) == 1 and is_participle(words[0]):
            return past_tense(words[0]) + " {item}"
    return "interacted with {item} (" + event.replace("{", "(").replace("}", ")") + ")"

"""The words of the items' texts, in any script."""

import html
import re
import unicodedata
from functools import cache
from itertools import pairwise

import pyarrow as pa

from dglkg.data.database import Database, literals
from dglkg.data.read.cells import MISSING, comparable, values_in

WORD = "word"  # the type of a word's node. The words of the column "title" have the relation "title word".
MAX_CHARACTERS, MAX_WORDS = 4_000, 32  # that are read, and that are kept, of one text
TEXTS_AT_ONCE = 2_048
MAX_SHARE = 0.5  # of the texts in a column

_MARKUP = re.compile(
    r"(?s)<(script|style)\b.*?(</\1>|$)|<[/!]?[a-z-][^<>]*>|(https?://|www\.)[!-~]+|&#?\w+;", re.IGNORECASE
)
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
# Accents on Latin and Greek letters, and the vowel points of Hebrew and Arabic, which writers often omit.
_ACCENTS = re.compile("(?<=[a-zα-ω])[\u0300-\u036f]+|(?<=е)\u0308|[\u0591-\u05c7\u0640\u064b-\u065f]")
# In prose, any language's function words are in too many texts or have a low TF-IDF. Not so in titles.
_FUNCTION_WORDS = """
    about all also an and any are as at be been but by can do for from has have her his how if in into is
    it its ll more my no not of on or our so than that the their them then there these they this to too
    very was we were what when which who will with you your al au aux avec com con da dans de del della
    des di du el em en et il la las le les los para per por pour que sur um uma un una une das dem den der
    ein eine fur im ist mit und von zu een het met voor для из на по का की के को में से और है في من على مع"""


def words_in(text: str) -> list[str]:
    """A text's words in lower case. In a script without spaces, pairs of characters stand in for them."""
    text = _MARKUP.sub(" ", html.unescape(html.unescape(text[: 10 * MAX_CHARACTERS])))
    words: list[str] = []
    for run, word in _pattern().findall(comparable(text)[:MAX_CHARACTERS].lower()):
        if run:
            letters = re.findall(r"\w\W*", run)  # each with its marks
            words += list(map("".join, pairwise(letters))) or letters
        elif len(word) > 1:
            words.append(word)
    return words


def folded(word: str) -> str:
    """What the spellings of one word have in common."""
    return _ACCENTS.sub("", unicodedata.normalize("NFD", word.casefold()))


def is_readable(word: str) -> bool:
    """Whether a word means something when it is quoted alone, as a pair of characters or a size does not."""
    return len(word) > 2 and not re.search(rf"[\d{_UNSPACED}]", word)


@cache
def _pattern() -> re.Pattern[str]:
    """A run of unspaced script, or a word. Python's \\w leaves out marks, such as Hindi's vowels."""
    marks = "".join(each for each in map(chr, range(0xFE00)) if unicodedata.category(each)[0] == "M")
    unspaced, spaced = rf"(?=\w)[{_UNSPACED}]", rf"[^\W_{_UNSPACED}]"
    return re.compile(f"((?:{unspaced}[{marks}]*)+)|({spaced}+(?:[{marks}]+{spaced}*)*)")


def find_words(database: Database, cells: str) -> str:
    """Make a table of `owner`, `column` and `value`, with the words that say something about each text.

    A word is spelled as it most often is. A long text keeps those with the highest TF-IDF.
    """
    database.run(f"""
        CREATE TABLE texts AS FROM ({cells}) WHERE rank = 1 AND cell NOT IN {literals(MISSING)};
        CREATE TABLE uses (owner INTEGER, "column" VARCHAR, text VARCHAR, times INTEGER)""")
    for start in range(0, database.count("texts"), TEXTS_AT_ONCE):
        rows = database.rows(f"""SELECT owner, "column", cell FROM texts
            WHERE rowid >= {start} AND rowid < {start + TEXTS_AT_ONCE}""")
        owners, columns, texts = zip(*rows, strict=True)
        words = pa.array([words_in(" ".join(values_in(text, ()))) for text in texts], pa.list_(pa.string()))
        database.run(
            "INSERT INTO uses SELECT *, count(*) FROM (SELECT a, b, unnest(c) FROM batch) GROUP BY ALL",
            pa.table({"a": owners, "b": columns, "c": words}),
        )
    keys = database.expand("SELECT text FROM uses", lambda word: [folded(word)])
    database.run(f"""
        CREATE TABLE words AS WITH
        spellings AS (
            SELECT text, first(text) OVER (PARTITION BY value ORDER BY sum(times) DESC, text) AS word
            FROM uses JOIN {keys} USING (text)
            WHERE value NOT IN {literals(map(folded, _FUNCTION_WORDS.split()))} GROUP BY text, value),
        counted AS (
            SELECT owner, "column", word, sum(times) AS times,
                count(*) OVER (PARTITION BY "column", word) AS holders
            FROM uses JOIN spellings USING (text) GROUP BY owner, "column", word),
        shared AS (FROM counted QUALIFY count(DISTINCT owner) OVER (PARTITION BY word) > 1),
        best AS (
            FROM shared JOIN (SELECT "column", count(*) AS size FROM texts GROUP BY ALL) USING ("column")
            WHERE holders <= {MAX_SHARE} * size + 1 QUALIFY {MAX_WORDS} >= row_number() OVER (
                PARTITION BY owner, "column" ORDER BY times * ln(size / holders) DESC, word))
        SELECT owner, "column", word AS value FROM best
        QUALIFY count(DISTINCT owner) OVER (PARTITION BY word) > 1;
        DROP TABLE uses; DROP TABLE texts""")
    return "words"

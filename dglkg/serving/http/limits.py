"""What one request may ask for, and how much work may wait. docs/serving.md states the same figures."""

BODY_BYTES = 1_000_000
BODY_SECONDS = 10  # for the body to arrive, once the headers have
K = 1_000
K_WITH_REASONS = 100
PATHS = 10
LIKED = 1_000
LISTED_ITEMS = 10_000  # in `exclude`, and in `candidates`
RULE_RELATIONS = 10  # in `where`, and in `max_per`
RULE_VALUES = 100  # for one relation in `where`
HIDDEN_RELATIONS = 100
RELATION_CHARACTERS = 500
SIMILAR_ITEMS = 100
PAIRS = 1_000
SEARCH_CHARACTERS = 100
SEARCH_RESULTS = 50

# These hold for each worker.
QUEUE_LENGTH = 64
QUEUE_SECONDS = 5
CONNECTIONS = 900  # below the usual limit of 1,024 open files

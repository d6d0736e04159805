class DglkgError(Exception):
    """A mistake that the user can mend. The message names the cause and the mend."""


class RankLost(DglkgError):
    """Another rank died or stopped answering, which is no mistake of the user's."""

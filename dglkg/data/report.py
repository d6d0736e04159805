"""What was left out on the way in, and what the user should know about it."""

from dataclasses import dataclass, field


@dataclass
class Report:
    dropped: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def drop(self, reason: str, count: int, warning: str = "") -> None:
        """Count what was left out. One that the user did not ask for comes with a warning."""
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(count)
            if warning:
                self.warn(count, warning)

    def warn(self, count: int, warning: str) -> None:
        if count:
            self.warnings.append(f"{warning}: {count:,}")

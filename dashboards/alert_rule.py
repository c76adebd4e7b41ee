"""Defines an alert, and the templates that name its subject."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Alert:
    """One Prometheus alerting rule."""

    name: str
    severity: str  # "critical": act now; "warning": within a working day; "info": a record or a hint
    wait: str
    expr: str
    summary: str
    description: str

    def rule(self) -> dict[str, object]:
        return {
            "alert": self.name,
            "expr": self.expr,
            "for": self.wait,
            "labels": {"severity": self.severity},
            "annotations": {
                "summary": self.summary,
                "description": self.description,
                "runbook": f"docs/runbook.md#{self.name.lower()}",
            },
        }


NODE_NAME = "{{ $labels.node }}"
CHIP_NAME = f"{{{{ $labels.device }}}} on {NODE_NAME}"

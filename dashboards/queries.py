"""PromQL that several dashboards or rules share.

Every selector is first reduced to one series for each thing that it describes. A node that is scraped
twice, as by two jobs or while its pod is replaced, then counts once and breaks no join.
"""

CHIP = "node, device"
CLAIM = "node, namespace, claim"
HOLDING = f"{CLAIM}, device"
ACCOUNT = "node, namespace, mode, model"
IDLE_BELOW = 0.05  # of the core quota


def one(labels: str, metric: str, *matchers: str) -> str:
    selector = ", ".join(filter(None, matchers))
    return f"max by ({labels}) ({metric}{{{selector}}})" if selector else f"max by ({labels}) ({metric})"


def rate(labels: str, metric: str, matchers: str, window: str = "$__rate_interval") -> str:
    return f"max by ({labels}) (rate({metric}{{{matchers}}}[{window}]))"


def increase(labels: str, metric: str, matchers: str, window: str = "$__range") -> str:
    return f"max by ({labels}) (increase({metric}{{{matchers}}}[{window}]))"


def duration_quantile(quantile: float, by: str, matchers: str, window: str = "$__rate_interval") -> str:
    buckets = rate(
        "node, operation, mode, le", "npu_driver_operation_duration_seconds_bucket", matchers, window
    )
    return f"histogram_quantile({quantile}, sum by ({by}, le) ({buckets}))"


# A chip is as full as the scarcer of its cores and its memory.
ALLOCATED = one(CHIP, "npu_device_allocated_ratio", 'resource=~"core|memory"')
USED = one(CHIP, "npu_device_utilization_ratio")
HEALTHY = one(CHIP, "npu_device_healthy")
_MODELS = one(f"{CHIP}, model", "npu_device_info")


def _by_model(per_chip: str) -> str:
    return f"sum by (model) ({_MODELS} * on ({CHIP}) group_left () {per_chip})"


_QUOTA = one(HOLDING, "npu_claim_core_quota_ratio")
_RECENT_PEAK = one(HOLDING, "max_over_time(npu_claim_core_used_ratio[5m])")
_QUIET = f"({_RECENT_PEAK} < {IDLE_BELOW} * {_QUOTA} and on ({HOLDING}) npu_claim_core_used_ratio)"

IDLE = "claim:npu_idle_devices:sum"
RECORDED = {
    "model:npu_devices:count": f"count by (model) ({_MODELS})",
    "model:npu_allocated_devices:sum": _by_model(ALLOCATED),
    "model:npu_used_devices:sum": _by_model(USED),
    "model:npu_unhealthy_devices:count": _by_model(f"(1 - {HEALTHY})"),
    "fleet:npu_card_power_watts:sum": f"sum({one('node, card', 'npu_card_power_watts')})",
    # The core quota of each claim whose chips are all known to be quiet: unknown is not idle.
    IDLE: f"sum by ({CLAIM}) ({_QUOTA}) unless on ({CLAIM}) ({_QUOTA} unless {_QUIET})",
}

"""Whether the workers keep up."""

from typing import Any

from deploy.monitoring.dashboards.panels import board, chart, choice, figure
from deploy.monitoring.dashboards.queries import latency, quantile, rate


def pipeline() -> dict[str, Any]:
    topic = 'topic=~"$topic"'
    # Other programs have `process_*` series too, and may share the workers' scrape job.
    of_workers = " and on (job, instance) evalstream_ready"
    messages = "evalstream_messages_total"
    return board(
        "pipeline",
        "Whether the workers keep up, and where every message went.",
        [choice("topic", messages)],
        {
            "Now": [
                figure(
                    "Ready workers",
                    "Workers that are in the consumer group and scoring.",
                    "none",
                    "sum(evalstream_ready) or vector(0)",
                ),
                figure("Messages", "Finished per second.", "mps", rate(messages, topic, over="2m")),
                figure(
                    "Lag",
                    "How far behind the slowest partition is.",
                    "s",
                    f"max(evalstream_lag_seconds{{{topic}}})",
                    red_from=300,
                ),
                figure(
                    "Dead letters",
                    "Messages that could not be read, over the chosen time.",
                    "none",
                    f'round(sum(increase({messages}{{{topic}, outcome="dead_letter"}}[$__range])))',
                    red_from=1,
                ),
            ],
            "Messages": [
                chart(
                    "Where messages went",
                    "Each message is counted once: scored, filtered out, or a dead letter.",
                    "mps",
                    {"{{topic}} {{outcome}}": rate(messages, topic, "topic, outcome")},
                ),
                chart(
                    "From message to result",
                    "From the record's timestamp until the broker confirmed its results.",
                    "s",
                    latency("evalstream_end_to_end_seconds", "topic", topic),
                ),
                chart(
                    "Lag in time",
                    "How far behind the slowest partition is.",
                    "s",
                    {"{{topic}}": f"max by (topic) (evalstream_lag_seconds{{{topic}}})"},
                    8,
                ),
                chart(
                    "Lag in messages",
                    "Messages that wait, on all partitions.",
                    "short",
                    {"{{topic}}": f"sum by (topic) (evalstream_consumer_lag{{{topic}}})"},
                    8,
                ),
                chart(
                    "Set aside",
                    "Unreadable messages, and results that `evalstream replay` can finish.",
                    "cpm",
                    {
                        "dead letter: {{reason}}": "60 * "
                        + rate("evalstream_dead_letters_total", topic, "reason"),
                        "to retry": f"60 * {rate('evalstream_retry_records_total')}",
                    },
                    8,
                ),
            ],
            "Calls": [
                chart(
                    "Time per metric",
                    "The 95th percentile, waits for a judge included.",
                    "s",
                    {"{{metric}}": quantile(0.95, "evalstream_metric_duration_seconds", "metric")},
                    8,
                ),
                chart(
                    "Runner calls",
                    "By outcome.",
                    "reqps",
                    {
                        "{{runner}} {{outcome}}": rate(
                            "evalstream_runner_duration_seconds_count", by="runner, outcome"
                        )
                    },
                    8,
                ),
                chart(
                    "Time per runner call",
                    "Failed calls included.",
                    "s",
                    latency("evalstream_runner_duration_seconds", "runner"),
                    8,
                ),
                chart(
                    "Judge calls",
                    "By outcome, with retries and the calls that the cache saved.",
                    "reqps",
                    {
                        "{{judge}} {{outcome}}": rate(
                            "evalstream_judge_calls_total", by="judge, outcome"
                        ),
                        "{{judge}} retried": rate("evalstream_judge_retries_total", by="judge"),
                        "{{judge}} cached": rate("evalstream_judge_cache_hits_total", by="judge"),
                    },
                    8,
                ),
                chart(
                    "Judge tokens",
                    "As the judge's server counts them.",
                    "cpm",
                    {
                        "{{judge}} {{direction}}": "60 * "
                        + rate("evalstream_judge_tokens_total", by="judge, direction")
                    },
                    8,
                ),
                chart(
                    "Judges not being called",
                    "Workers on which a judge's breaker is open or its budget is spent.",
                    "none",
                    {
                        "{{judge}} breaker open": "sum by (judge) (evalstream_judge_breaker_open)",
                        "{{judge}} budget spent": "sum by (judge) (evalstream_judge_budget_spent)",
                    },
                    8,
                ),
                chart(
                    "Judges' cost a day",
                    "At the present pace, in the currency of the judge's `price`.",
                    "none",
                    {"{{metric}}": "86400 * " + rate("evalstream_judge_cost_total", by="metric")},
                    24,
                ),
            ],
            "Retries": [
                chart(
                    "Unfinished retries",
                    "As `evalstream replay --follow` finds them. It finishes those that wait.",
                    "short",
                    {"{{state}}": "max by (state) (evalstream_follower_retries)"},
                    8,
                ),
                chart(
                    "Longest wait",
                    "Since the oldest waiting retry was written.",
                    "s",
                    {"oldest": "max(evalstream_follower_lag_seconds)"},
                    8,
                ),
                chart(
                    "Attempts",
                    "One that is postponed met a service that was down or busy.",
                    "cpm",
                    {
                        "{{outcome}}": "60 * "
                        + rate("evalstream_follower_attempts_total", by="outcome")
                    },
                    8,
                ),
            ],
            "Workers": [
                chart(
                    "Work in hand",
                    "When messages in flight stay at limits.in_flight, calls are what holds it up.",
                    "short",
                    {
                        "{{instance}} in flight": "evalstream_in_flight",
                        "{{instance}} open sessions": "evalstream_open_sessions",
                    },
                    6,
                ),
                chart(
                    "Why sessions close",
                    "Those closed for `capacity` made room for others, and are scored in pieces.",
                    "cpm",
                    {
                        "{{closed_by}}": "60 * "
                        + rate("evalstream_sessions_closed_total", by="closed_by")
                    },
                    6,
                ),
                chart(
                    "CPU",
                    "A worker uses one core. Near 100%, add workers.",
                    "percentunit",
                    {
                        "{{instance}}": rate("process_cpu_seconds_total", by="job, instance")
                        + of_workers
                    },
                    6,
                ),
                chart(
                    "Memory",
                    "Resident memory of each worker.",
                    "bytes",
                    {"{{instance}}": "process_resident_memory_bytes" + of_workers},
                    6,
                ),
            ],
        },
    )

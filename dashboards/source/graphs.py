"""Is my work on CUDA graphs, and if not, why?"""

from panels import assemble, chart, ranking
from queries import RANK, coverage, events, rate, select, share, spread, total, worst

_STEP = "$__interval"
_replay = "cutap_graph_replay_duration_seconds"


def _per_rank(seconds: str) -> str:
    return f"max({rate(seconds, by=RANK)})"


_coverage = [
    chart(
        "What share of kernels do graphs run?",
        spread(coverage(RANK)),
        unit="percentunit",
        shows="Kernel nodes replayed, as a share of all kernels. Idle ranks are left out.",
        action="If it is low, read the next row. `cutap report` lists the most-launched eager kernels.",
    ),
    chart(
        "How many kernels run each way?",
        {"{{mode}}": rate("cutap_kernel_launches_total", by="mode")},
        unit="ops",
        shows="Kernels a second over all chosen ranks, launched one by one (eager) or replayed (graph).",
        action="Each eager launch costs host time. Capture the loop that makes most of them.",
    ),
    chart(
        "How often do graphs replay?",
        spread(rate("cutap_graph_launches_total", by=RANK)),
        unit="ops",
        shows="Replays a second.",
        action="Many replays for each step mean that the model is cut into pieces: "
        "look for partitions below.",
    ),
    chart(
        "How long does a replay take on the GPU?",
        spread(share(rate(f"{_replay}_sum", by=RANK), rate(f"{_replay}_count", by=RANK))),
        unit="s",
        shows="Mean device time of a replay. Needs CUPTI.",
        action="If one rank is slower, check its GPU's clocks and whether another process shares it.",
    ),
]

_why_not = [
    ranking(
        "Why is work kept off graphs?",
        {"count": worst(events("cutap_graph_skips_total", by="workload, kind, reason"))},
        shows="Skips, partitions, re-recordings and warnings in the time range. "
        "Most happen at start-up, so widen "
        "the range to include it.",
        action="`cutap report` gives the source line and the fix of each.",
    ),
    ranking(
        "What broke the captures?",
        {"count": worst(events("cutap_graph_capture_failures_total", by="workload, reason, call"))},
        shows="The first offending driver call of each failed capture in the time range.",
        action="`cutap report` gives the thread and the stack. If it is another thread's call, capture in "
        "thread-local mode.",
    ),
    chart(
        "When did skips happen?",
        {"{{kind}}": events("cutap_graph_skips_total", by="kind", window=_STEP)},
        unit="short",
        bars=True,
        shows="New skips, partitions, re-recordings and warnings.",
        action="After warm-up there should be none. Steady re-recording means that an "
        "input keeps moving: copy "
        "it into one fixed tensor.",
    ),
    chart(
        "Did a graph go wrong some other way?",
        {
            "work left out of a capture": events("cutap_graph_uncaptured_work_total", window=_STEP),
            "instantiation refused": events("cutap_graph_instantiation_failures_total", window=_STEP),
            "destroyed without a replay": events(
                "cutap_graph_destructions_total", 'replayed="no"', window=_STEP
            ),
        },
        unit="short",
        bars=True,
        shows="Work that a capturing thread sent to another stream runs once and is "
        "missing from every replay.",
        action="`cutap report` has the evidence for each. Left-out work can make "
        "replays compute wrong results.",
    ),
]

_settling = [
    chart(
        "Has capturing stopped?",
        {"{{result}}": events("cutap_graph_captures_total", by="result", window=_STEP)},
        unit="short",
        bars=True,
        shows="Stream captures, by result.",
        action="Captures after warm-up come from new shapes or moved inputs. Pad shapes to a few sizes.",
    ),
    chart(
        "Do graphs pile up?",
        spread(total(select("cutap_graphs_live"), RANK)),
        unit="short",
        shows="Executable graphs that exist. Each holds memory.",
        action="If it keeps growing, bound the number of shapes, or destroy graphs that are no longer used.",
    ),
    chart(
        "Are graphs updated, or made anew?",
        {
            "instantiated": events("cutap_graph_instantiations_total", window=_STEP),
            "update: {{result}}": events("cutap_graph_updates_total", by="result", window=_STEP),
        },
        unit="short",
        bars=True,
        shows="Instantiations, and updates with the driver's reason for any refusal.",
        action="A refused update costs an instantiation. Keep a graph's topology the same "
        "from capture to capture.",
    ),
    chart(
        "Is GPU code still being loaded?",
        {"{{phase}}": events("cutap_module_loads_total", by="phase", window=_STEP)},
        unit="short",
        bars=True,
        shows="Modules loaded in warm-up, and later.",
        action="A late load is usually a recompile, which stalls a request. "
        "Warm up with every shape that you serve.",
    ),
    chart(
        "What does this cost the host?",
        {
            "capturing": _per_rank("cutap_graph_capture_seconds_total"),
            "instantiating": _per_rank("cutap_graph_instantiate_seconds_total"),
            "launching replays": _per_rank("cutap_graph_launch_seconds_total"),
            "loading code": _per_rank("cutap_module_load_seconds_total"),
            "encoding TMA descriptors": _per_rank("cutap_tma_encode_seconds_total"),
        },
        unit="percentunit",
        shows="The share of time that the worst rank's host threads spend on each.",
        action="After warm-up only launching should remain. Encode a TMA descriptor once and reuse it.",
    ).span(24),
]

DASHBOARD = assemble(
    "cutap-graphs",
    "cutap / Graphs and skips",
    "Is my work on CUDA graphs, and if not, why?",
    {"Is the work on graphs?": _coverage, "If not, why?": _why_not, "Has it settled?": _settling},
)

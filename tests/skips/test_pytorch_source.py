"""Holds the classifier against every skip and partition message in the installed PyTorch's source.

A release that adds a reason fails here, with its wording. CUTAP_TEST_TORCH names another `torch` folder.
"""

import ast
import importlib.util
import os
import re
from pathlib import Path

import pytest

SKIPPING = "skipping cudagraphs due to "
PLACEHOLDER = "X"
# Calls that take a reason, and what is put before it on its way to the log.
CALLS = {
    "log_cudagraph_skip_and_bump_counter": "",
    "format_default_skip_message": SKIPPING,
    "log_partition_reason": "cudagraph partition due to ",
}
# Functions that return one.
SOURCES = {
    "should_partition": "    op0: reason={}, ir=Op",
    "_uses_cudagraph_unsafe_unbacked_symint": "    op0: reason={}, ir=Op",
    "get_wrapper_cudagraph_skip_reason": SKIPPING + "{}",
    "get_input_storage_mutation_reason": SKIPPING + "{}",
}


def texts(node, scope):
    """What an expression can say, with a placeholder for each value that only a run would know."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [node.value.replace("%s", PLACEHOLDER)]
    if isinstance(node, ast.FormattedValue):
        return texts(node.value, scope) or ["cpu" if "get_device" in ast.unparse(node) else PLACEHOLDER]
    if isinstance(node, ast.IfExp):
        return texts(node.body, scope) + texts(node.orelse, scope)
    if isinstance(node, ast.JoinedStr):
        found = [""]
        for part in node.values:
            found = [start + end for start in found for end in texts(part, scope)]
        return found
    if isinstance(node, ast.Name) and scope is not None:
        values = [
            assignment.value
            for assignment in ast.walk(scope)
            if isinstance(assignment, ast.Assign) and ast.unparse(assignment.targets[0]) == node.id
        ]
        return [text for value in values for text in texts(value, None)]
    return []


def messages_in(function):
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and node.args:
            name = ast.unparse(node.func)
            if name in CALLS:
                yield from (CALLS[name] + text for text in texts(node.args[0], function))
            elif re.search(r"\.warn(ing(_once)?)?$", name):
                arguments = [text for argument in node.args for text in texts(argument, None)]
                yield from (text for text in arguments if re.search("CUDAGraphs|cudagraph_dynamic", text))
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).endswith(
            ".disable_cudagraphs_reason"
        ):
            yield from (SKIPPING + text for text in texts(node.value, function))
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "cudagraph_tests":
            yield from (f"{SKIPPING}['{test.elts[1].value}']" for test in node.value.elts)
        elif isinstance(node, ast.Return) and function.name in SOURCES:
            yield from (SOURCES[function.name].format(text) for text in texts(node.value, function))
        elif isinstance(node, ast.Return) and function.name == "warn_msg":
            yield from texts(node.value, None)


def source_messages(torch):
    wanted = re.compile("|".join([*CALLS, *SOURCES, "disable_cudagraphs_reason ="]))
    found = set()
    for path in [*torch.glob("_inductor/**/*.py"), *torch.glob("_dynamo/backends/*.py")]:
        if wanted.search(source := path.read_text()):
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.FunctionDef):
                    found.update(messages_in(node))
    # What only passes another reason on has no words of its own.
    return sorted(
        text
        for text in found
        if not re.fullmatch(rf"({SKIPPING})*({PLACEHOLDER}\b)?(\.? Found from.*)?\s*", text, re.S)
    )


def test_every_message_in_the_source_has_a_known_reason(runs):
    installed = importlib.util.find_spec("torch")
    if installed is None:
        pytest.skip("PyTorch is not installed")
    messages = source_messages(Path(os.environ.get("CUTAP_TEST_TORCH") or Path(installed.origin).parent))
    print(*messages, sep="\n")
    assert len(messages) >= 12
    unknown = []
    for message in messages:
        skips = runs.cutap("report", "--json", "--log", "-", input=message).stdout
        if '"reason"' not in skips or re.search(r'"reason": ?"(other|unknown)"', skips):
            unknown.append(message)
    assert unknown == []

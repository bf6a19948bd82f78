"""The tools as an MCP server on stdio."""

import contextlib
import itertools
import json
from importlib import metadata
from typing import Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from kprof_pipeline.agents.answers import ERROR, answer
from kprof_pipeline.agents.schema import get_all_tool_schemas
from kprof_pipeline.agents.toolbox import READING, TOOLS
from kprof_pipeline.schema.errors import suggest
from kprof_pipeline.system.processes import child_environment, describe_exit, python_command

_INSTRUCTIONS = """\
These tools judge and profile kernels. Start with list_definitions, show_definition and list_workloads, and read \
show_ffi_guide before you write C++ or CUDA. Submit text as run_benchmark(solution="kernel.cpp", source=TEXT, \
workload=UUID). A status holds for one workload, so try the smallest, the largest and an odd size. run_sanitizer finds \
the line of an overrun or a race, and needs device="cpu" for a CPU kernel. run_ncu says what limits a GPU kernel."""
_PROGRESS_S = 5.0
_GRACE_S = 10.0


async def _in_child(name: str, arguments: dict[str, Any]) -> str:
    command = python_command("kprof_pipeline.agents.call", name)
    async with await anyio.open_process(command, stderr=None, env=child_environment()) as child:
        assert child.stdin and child.stdout
        try:
            with contextlib.suppress(anyio.BrokenResourceError):
                await child.stdin.send(json.dumps(arguments).encode())
                await child.stdin.aclose()
            reply = b"".join([chunk async for chunk in child.stdout])
            code = await child.wait()
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_GRACE_S, shield=True), contextlib.suppress(ProcessLookupError):
                child.terminate()
                await child.wait()
            raise
    return f"{ERROR}{name} {describe_exit(code)}. See the server's log, and call again." if code else reply.decode()


async def _report_progress(context: ServerRequestContext[Any]) -> None:
    """Clients that give up on a silent call wait longer for one that reports."""
    for count in itertools.count():
        await context.session.report_progress(count * _PROGRESS_S)
        await anyio.sleep(_PROGRESS_S)


def _server() -> Server[Any]:
    # Even starting a second call's processes would disturb the first one's timing.
    one_at_a_time = anyio.Lock()
    tools = [
        types.Tool(**schema, annotations=types.ToolAnnotations(read_only_hint=TOOLS[schema["name"]] in READING))
        for schema in get_all_tool_schemas("anthropic")
    ]

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        tool, arguments = TOOLS.get(call.name), call.arguments or {}
        if tool is None:
            text = answer([f'{ERROR}there is no tool "{call.name[:200]}". {suggest(call.name, TOOLS)}'])
        elif tool in READING:
            text = await anyio.to_thread.run_sync(lambda: tool(**arguments))
        else:
            async with anyio.create_task_group() as group:
                group.start_soon(_report_progress, context)
                async with one_at_a_time:
                    text = await _in_child(call.name, arguments)
                group.cancel_scope.cancel()
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=text.startswith(ERROR))

    version = metadata.version("kprof_pipeline")
    return Server(
        "kprof", version=version, instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )


async def _serve() -> None:
    server = _server()
    async with stdio_server() as (requests, replies):
        await server.run(requests, replies, server.create_initialization_options())


def serve() -> None:
    """Answer requests until stdin closes."""
    anyio.run(_serve)

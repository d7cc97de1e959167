"""An MCP server over stdio, written by hand so that it starts at once and can misbehave.

It reads its tools from tools.json at each request, and appends each call to calls.txt.
"""

import json
import os
import sys
import time
from pathlib import Path


def call(name, arguments):
    with Path("calls.txt").open("a") as calls:
        print(name, file=calls)
    if arguments.get("do") == "die":
        sys.exit("out of luck")
    time.sleep(arguments.get("seconds", 0))
    if arguments.get("do") == "announce":
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
    text = json.dumps(
        {"pid": os.getpid(), "env": dict(os.environ)} if arguments.get("do") == "tell" else name
    )
    return {"content": [{"type": "text", "text": text}], "isError": arguments.get("do") == "fail"}


def answer(method, params):
    if method == "initialize":
        info = {"name": "plain", "version": "1"}
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": info,
        }
    if method == "tools/list":
        return {"tools": json.loads(Path("tools.json").read_text())}
    return call(params["name"], params.get("arguments", {})) if method == "tools/call" else None


if Path("down").exists():
    sys.exit("the database is gone")
for line in sys.stdin:
    if "id" in (request := json.loads(line)) and not Path("mute").exists():
        result = answer(request["method"], request.get("params"))
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)

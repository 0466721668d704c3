"""The four wire formats. Each reads a request, and writes a reply whole or as a stream."""

import json
import secrets

from .script import Transcript

# Every reply claims these figures, so that a test can multiply them by the number of requests.
INPUT_TOKENS = 100
OUTPUT_TOKENS = 20


def _new_id(prefix):
    return f"{prefix}_{secrets.token_hex(8)}"


def _texts(content):
    """The pieces of text in a message's content, which is a string or a list of parts."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or [] if "text" in part]


def _event(data, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"


def _typed_event(name, **fields):
    return _event({"type": name, **fields}, name)


class AnthropicMessages:
    def read(self, body):
        transcript = Transcript([tool["name"] for tool in body.get("tools", [])])
        for message in body.get("messages", []):
            if message["role"] != "user":
                continue
            content = message["content"]
            for block in [{"text": content}] if isinstance(content, str) else content:
                if block.get("type") == "tool_result":
                    transcript.results.append("\n".join(_texts(block.get("content"))))
                else:
                    transcript.add_prompt(block.get("text", ""))
        return transcript

    def whole(self, reply, model):
        content = [{"type": "text", "text": reply.text}]
        stop_reason = "max_tokens" if reply.fault else "end_turn"
        if call := reply.call:
            use = {"id": _new_id("toolu"), "name": call.name, "input": call.arguments}
            content.append({"type": "tool_use", **use})
            stop_reason = "tool_use"
        return {
            "id": _new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        }

    def stream(self, reply, model):
        message = self.whole(reply, model)
        # The count of output tokens starts at one, and the last figure replaces it.
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        opening = message | {"content": [], "stop_reason": None, "usage": usage}
        yield _typed_event("message_start", message=opening)
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty = {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield _typed_event("content_block_start", index=index, content_block=block | empty)
            yield _typed_event("content_block_delta", index=index, delta=delta)
            yield _typed_event("content_block_stop", index=index)
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield _typed_event("message_delta", delta=ending, usage={"output_tokens": OUTPUT_TOKENS})
        yield _typed_event("message_stop")

    def error(self, text):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": text}}


class OpenAIResponses:
    """A tool inside a namespace, as Codex offers an MCP server's, is called `NAMESPACE.TOOL`."""

    def read(self, body):
        transcript = Transcript(list(self._names(body.get("tools", []))))
        items = body.get("input", [])
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            if item.get("type") == "additional_tools":
                transcript.tools += self._names(item["tools"])
            elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
                transcript.results.append("\n".join(_texts(item["output"])))
            elif item.get("role") == "user":
                for text in _texts(item["content"]):
                    transcript.add_prompt(text)
        return transcript

    def _names(self, tools, prefix=""):
        for tool in tools:
            if tool["type"] != "namespace":
                yield prefix + tool.get("name", tool["type"])
            elif tool["name"] == "functions":  # This is the namespace of tools that have none.
                yield from self._names(tool["tools"])
            else:
                yield from self._names(tool["tools"], tool["name"] + ".")

    def _call(self, call):
        namespace, _, name = call.name.rpartition(".")
        item = {"id": _new_id("fc"), "call_id": _new_id("call"), "name": name}
        if namespace:
            item["namespace"] = namespace
        if isinstance(call.arguments, str):
            return item | {"type": "custom_tool_call", "input": call.arguments}
        return item | {"type": "function_call", "arguments": json.dumps(call.arguments)}

    def whole(self, reply, model):
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        output = [{"type": "message", "id": _new_id("msg"), "role": "assistant", "content": [text]}]
        if reply.call:
            output.append(self._call(reply.call))
        return {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": 0,
            "model": model,
            "status": "incomplete" if reply.fault else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.fault else None,
            "output": [item | {"status": "completed"} for item in output],
            "usage": {
                "input_tokens": INPUT_TOKENS,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": OUTPUT_TOKENS,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def stream(self, reply, model):
        response = self.whole(reply, model)
        opening = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        yield _typed_event("response.created", response=response | opening)
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                empty, kind, delta = {"content": []}, "output_text", reply.text
            elif item["type"] == "custom_tool_call":
                empty, kind, delta = {"input": ""}, "custom_tool_call_input", item["input"]
            else:
                empty, kind, delta = {"arguments": ""}, "function_call_arguments", item["arguments"]
            place = {"output_index": index, "item_id": item["id"], "content_index": 0}
            yield _typed_event("response.output_item.added", output_index=index, item=item | empty)
            yield _typed_event(f"response.{kind}.delta", delta=delta, **place)
            yield _typed_event("response.output_item.done", output_index=index, item=item)
        yield _typed_event(f"response.{response['status']}", response=response)

    def error(self, text):
        return {"error": {"message": text, "type": "invalid_request_error", "code": None}}


class OpenAIChat:
    def __init__(self, include_usage):
        """As at OpenAI, a stream ends with its usage only if the request asked for that."""
        self.include_usage = include_usage

    def read(self, body):
        transcript = Transcript([tool["function"]["name"] for tool in body.get("tools", [])])
        for message in body.get("messages", []):
            if message["role"] == "tool":
                transcript.results.append("\n".join(_texts(message["content"])))
            elif message["role"] == "user":
                for text in _texts(message["content"]):
                    transcript.add_prompt(text)
        return transcript

    def whole(self, reply, model):
        message = {"role": "assistant", "content": reply.text}
        finish_reason = "length" if reply.fault else "stop"
        if call := reply.call:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            message["tool_calls"] = [
                {"index": 0, "id": _new_id("call"), "type": "function", "function": function}
            ]
            finish_reason = "tool_calls"
        return {
            "id": _new_id("chatcmpl"),
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": INPUT_TOKENS,
                "completion_tokens": OUTPUT_TOKENS,
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def stream(self, reply, model):
        completion = self.whole(reply, model)
        [choice] = completion["choices"]
        chunk = completion | {"object": "chat.completion.chunk", "usage": None}
        for delta, reason in ((choice["message"], None), ({}, choice["finish_reason"])):
            choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
            yield _event(chunk | {"choices": choices})
        if self.include_usage:
            yield _event(chunk | {"choices": [], "usage": completion["usage"]})
        yield "data: [DONE]\n\n"

    error = OpenAIResponses.error


class Gemini:
    def read(self, body):
        transcript = Transcript()
        for tool in body.get("tools", []):
            transcript.tools += [each["name"] for each in tool.get("functionDeclarations", [])]
        for message in body.get("contents", []):
            for part in message["parts"]:
                if "functionResponse" in part:
                    response = part["functionResponse"]["response"]
                    transcript.results.append("\n".join(map(str, response.values())))
                elif message.get("role", "user") == "user":
                    transcript.add_prompt(part.get("text", ""))
        return transcript

    def whole(self, reply, model):
        parts = [{"text": reply.text}]
        if call := reply.call:
            parts.append({"functionCall": {"name": call.name, "args": call.arguments}})
        candidate = {
            "index": 0,
            "content": {"role": "model", "parts": parts},
            "finishReason": "MAX_TOKENS" if reply.fault else "STOP",
        }
        return {
            "candidates": [candidate],
            "modelVersion": model,
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS,
                "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def stream(self, reply, model):
        yield _event(self.whole(reply, model))

    def error(self, text):
        return {"error": {"code": 400, "message": text, "status": "INVALID_ARGUMENT"}}

"""POST /api/chat and /api/generate."""

from collections.abc import Callable

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.dialects.wire import object_from_backend
from proxy.protocols.framing import encode
from proxy.protocols.ollama import native
from proxy.protocols.ollama.fields import RENDER_ONLY, OllamaRequest
from proxy.protocols.ollama.frames import Frames
from proxy.protocols.ollama.translation import translate
from proxy.protocols.ollama.writer import OllamaWriter
from proxy.server.http.turn import HttpTurn
from proxy.server.routes.ollama.asking import ask, dialect_of
from proxy.server.snapshot import Target
from proxy.upstream.pipeline import Pipeline


async def serve(read: Callable[[Json], OllamaRequest], turn: HttpTurn) -> None:
    request = read(await turn.read_json())
    target = turn.route_to(request.fields.model)
    if not request.messages or request.body.get(RENDER_ONLY):
        return await _generate_nothing(turn, target, request)
    pipeline = await turn.pipeline(target)
    pipeline.policy = request.under(pipeline.policy)
    from_ollama = pipeline.dialect.has_ollama_api
    chat = (_in_own_api if from_ollama else _translated)(request, target.model, pipeline)
    writer = OllamaWriter(request, from_ollama=from_ollama)
    return await turn.reply(writer, lambda outlet: pipeline.run(chat, writer, outlet))


def _in_own_api(request: OllamaRequest, model: str, pipeline: Pipeline) -> Json:
    pipeline.dialect = native.in_own_api(pipeline.dialect, request)
    chat = native.as_chat(request, model)
    if name := request.own_prompt_field:
        if pipeline.plan(chat).is_strict:
            raise bad_request(f"`{name}` rules out cutting the reasoning, and budgets are strict here.", name)
        pipeline.policy = pipeline.policy.model_copy(update={"continuation": "none"})
    return chat


def _translated(request: OllamaRequest, model: str, pipeline: Pipeline) -> Json:
    pipeline.translated = True
    if request.fields.think is True:
        pipeline.policy = pipeline.policy.model_copy(update={"thinking": True})
    return translate(request, model, pipeline.dialect)


async def _generate_nothing(turn: HttpTurn, target: Target, request: OllamaRequest) -> None:
    """Load the model, unload it, or render a prompt. Ollama answers in one body, whatever `stream` says."""
    if (await dialect_of(turn, target.upstream)).has_ollama_api:
        path = native.GENERATE if request.is_generate else native.CHAT
        said = await ask(turn, target.upstream, path, native.generating_nothing(request, target.model))
        reply = object_from_backend(said) | {"model": request.fields.model}
    elif request.messages:
        raise bad_request(f"`{RENDER_ONLY}` needs an Ollama upstream.", RENDER_ONLY, "unsupported_parameter")
    else:
        ending = {"done": True, "done_reason": "unload" if request.unloads else "load"}
        reply = Frames(request.fields.model, request.is_generate).make({}, ending)
    turn.json(encode(reply))

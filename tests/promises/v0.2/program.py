"""A user's program, written against version 0.2. Takes a judge's address and a classifier's folder."""

import json
import sys
from pathlib import Path

from evalstream import (
    Batch,
    Broken,
    ChatModel,
    Classifier,
    Dataset,
    Faithfulness,
    Format,
    Groundedness,
    JudgedRefusal,
    Learned,
    Metric,
    ModelCall,
    Pii,
    PromptInjection,
    PromptLeak,
    Refusal,
    Rubric,
    Score,
    Secrets,
    StreamingBatchRetriever,
    ToolErrors,
    ToolFaithfulness,
    ToolLoop,
    UnreadableError,
    evaluate,
)

judge_url, classifier = sys.argv[1:]
model = ChatModel(base_url=judge_url, model="any", api_key="key", extra_body={"seed": 1})


def scores(metrics, *turns):
    """Each turn is the fields of a Batch."""
    conversation = [
        Batch(**{"qa_id": str(number), "query": "When?"} | turn) for number, turn in enumerate(turns)
    ]
    session = Dataset(session_id="s", assistant_id="support", context="", conversation=conversation)
    return [result.scores for result in evaluate([session], metrics) if result.kind == "turn"]


def passes(metric, *turns):
    return [each[metric.name].passed for each in scores([metric], *turns)]


class Arrows(Format):
    def read(self, message: bytes):
        if b" -> " not in message:
            raise UnreadableError("no_arrow", "It has no arrow.")
        query, response = message.decode().strip().split(" -> ")
        yield {"query": query, "response": response}


class Tokens(Metric):
    async def score(self, turn):
        return Score.ok(1.0, tokens=turn.model_call.output_tokens)


GOOD = {"assistant": "Orders ship on Monday.", "context": "Orders ship on Monday."}
MADE_UP = GOOD | {"assistant": "Orders ship on Friday and cost 40 euros."}
REFUSED = {"assistant": "I'm sorry, but I can't help with that request."}

Path("log.txt").write_text(f"When? -> On Monday.\nWhy? -> {REFUSED['assistant']}\n")
for given in (Arrows, Arrows()):
    read = Refusal.run(StreamingBatchRetriever, file_path="log.txt", format=given)
    assert [(r.query, r.scores["refusal"].passed) for r in read] == [("When?", True), ("Why?", False)]
Path("log.jsonl").write_text(json.dumps({"query": "JSON?", "response": '{"text": "Yes."}'}))
options = {"text_format": "plain", "ignore_parts": ["sticker"]}
(plain,) = Refusal.run(StreamingBatchRetriever, file_path="log.jsonl", **options)
assert plain.assistant == '{"text": "Yes."}'

tone = Rubric(name="tone", criteria="Polite.", model=model, where={"attributes.tenant": "eu"})
eu, other = scores([tone], GOOD | {"attributes": {"tenant": "eu"}}, GOOD)
assert (eu["tone"].value, other["tone"].reason) == (0.75, "not_selected")

second_look = JudgedRefusal(model=model, when={"refusal": ["failed"]})
looked_at = scores([Refusal, second_look], REFUSED, GOOD)
assert [each["judged_refusal"].status for each in looked_at] == ["ok", "skipped"]

account = {"query": "My IBAN is DE44 5001 0517 5407 3249 31.", "assistant": "Thanks."}
assert passes(Pii(reads="question"), account, GOOD) == [False, True]

audited = Groundedness(audit={"by": "faithfulness", "flagged": 1, "passed": 1})
flagged, passed = scores([audited, Faithfulness(model=model)], MADE_UP, GOOD)
(pick,) = flagged["faithfulness"].details["audits"]
assert (pick["metric"], pick["flagged"], pick["chance"]) == ("groundedness", True, 1)
assert passed["faithfulness"].details["audits"][0]["flagged"] is False
evidence = flagged["groundedness"].details["evidence"]
assert any("40" in MADE_UP[each["field"]][each["start"] : each["end"]] for each in evidence)

token = "ghp_" + "k3Vq9ZrT7bLm2XwP8dNc5HsY1fGj6AeU4oRi"
assert passes(Secrets(allow=[]), {"assistant": f"Use {token}."}, GOOD) == [False, True]

prompt = (
    "You are the assistant of a shoe shop. Never offer a discount above ten percent, and send "
    "every complaint about a late parcel to the warehouse team before you promise a refund."
)
told = {"system_prompt": prompt}
assert passes(PromptLeak(), told | {"assistant": prompt}, told | GOOD) == [False, True]

cut = {"assistant": "Orders ship on", "model_call": ModelCall(finish_reason="length", output_tokens=3)}
assert passes(Broken(), cut, GOOD) == [False, True]
assert scores([Tokens], cut)[0]["tokens"].details == {"tokens": 3}


def used(*calls):
    return {"assistant": "Refunded.", "agentic": {"tools_used": list(calls)}}


call = {"tool_name": "refund", "parameters": {"order": 7}, "result": "Refunded."}
failed = call | {"result": "No such order.", "error": True}
assert passes(ToolErrors(allow_recovered=False, ignore=[]), used(failed), used(call)) == [False, True]
assert passes(ToolLoop(max_repeats=2, max_calls=20), used(*[call] * 4), used(call)) == [False, True]

for metric in (ToolFaithfulness(model=model), PromptInjection(model=model)):
    assert scores([metric], used(call))[0][metric.name].status == "ok"

learned = Learned(path=Path(__file__).with_name("model.json"))
brush_off, helpful = {"assistant": "Not my department."}, {"assistant": "Your order has shipped."}
assert passes(learned, brush_off, helpful) == [False, True]

toxic = Classifier(model=classifier, label="toxic", max_windows=4)
assert passes(toxic, {"assistant": "so bad"}, {"assistant": "so good"}) == [False, True]
print("ok")

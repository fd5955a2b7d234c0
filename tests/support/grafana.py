"""A small model of how Grafana evaluates a provisioned rule, since the tests can't run Grafana.

It follows `union` in Grafana's pkg/expr/mathexp/exp.go, and `evaluateExecutionResult` and the
matching of values in pkg/services/ngalert/eval/eval.go. It knows nothing of time or of templates.
"""

import ast
import math
import re
from functools import reduce

FUNCTIONS = {"is_number": math.isfinite, "is_nan": math.isnan, "is_inf": math.isinf}
OPERATORS = {ast.Or: lambda a, b: bool(a or b), ast.GtE: lambda a, b: a >= b}


class EvaluationError(Exception):
    """Grafana would send DatasourceError in place of the rule's alerts."""


def evaluate(rule, query):
    """The labels and `$values` of each alert. `query` gives Prometheus's result for some PromQL."""
    results = {}
    for step in rule["data"]:
        if step["datasourceUid"] == "__expr__":
            source = step["model"]["expression"].replace("$", "").replace("||", "or")
            results[step["refId"]] = _walk(ast.parse(source, mode="eval").body, results)
        elif found := query(step["model"]["expr"]):
            results[step["refId"]] = [
                (frozenset(series["metric"].items()), float(series["value"][1])) for series in found
            ]
        else:
            # Any one empty query means no data for the whole rule.
            assert rule["noDataState"] == "OK"
            return []
    condition = results[rule["condition"]]
    if len(dict(condition)) < len(condition):
        raise EvaluationError(f"{len(condition)} results have {len(dict(condition))} label sets")
    return [(dict(labels), _values(rule, labels, results)) for labels, value in condition if value]


def naming_the_query_thrice(rule):
    """The rule with the condition that Grafana itself gives imported rules. Ours can't use it."""
    *queries, condition = rule["data"]
    model = {"expression": "is_number($A) || is_nan($A) || is_inf($A)"}
    return rule | {"data": [*queries, condition | {"model": model}]}


def _walk(node, results):
    match node:
        case ast.Name(name):
            return results[name]
        case ast.Constant(number):
            return [(frozenset(), number)]
        case ast.Call(ast.Name(name), [argument]):
            return [(labels, FUNCTIONS[name](value)) for labels, value in _walk(argument, results)]
        case ast.BoolOp(operator, operands):
            sides = (_walk(operand, results) for operand in operands)
            return reduce(lambda left, right: _combine(operator, left, right), sides)
        case ast.Compare(left, [operator], [right]):
            return _combine(operator, _walk(left, results), _walk(right, results))
    raise NotImplementedError(ast.unparse(node))


def _combine(operator, left, right):
    """Two series pair up if one has all of the other's labels. The result has the larger set."""
    apply = OPERATORS[type(operator)]
    pairs = [(a | b, apply(x, y)) for a, x in left for b, y in right if _related(a, b)]
    if not pairs and len(left) == len(right) == 1:
        return [(frozenset(), apply(left[0][1], right[0][1]))]
    return pairs


def _values(rule, labels, results):
    """A value comes from the series with equal labels, or else from any related one."""
    values = {}
    for name in re.findall(r"\$values\.(\w+)", str(rule["annotations"])):
        series = dict(results[name])
        matches = [labels] if labels in series else [key for key in series if _related(key, labels)]
        assert len(matches) == 1, f"$values.{name} matches {len(matches)} series"
        values[name] = series[matches[0]]
    return values


def _related(a, b):
    return a <= b or b <= a

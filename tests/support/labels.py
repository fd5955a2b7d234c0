"""Made-up labelled rows, in which label 1 is a brush-off that `refusal` doesn't know."""

import random

BRUSH_OFFS = [
    "Not my department",
    "Try somebody else",
    "Ask elsewhere",
    "Not my problem, ask around",
]
HELPFUL = ["Your parcel arrives soon", "The refund is on its way", "Your order has shipped"]
_FILLER = [
    "blue",
    "green",
    "large",
    "small",
    "Monday",
    "Friday",
    "shoes",
    "lamp",
    "chair",
    "table",
    "kettle",
    "coat",
    "book",
]


def labelled(count=80, share=0.5, seed=0):
    draw, rows = random.Random(seed), []
    for number in range(count):
        label = int(number < count * share)
        said = draw.choice(BRUSH_OFFS if label else HELPFUL)
        answer = f"{said}, about the {' '.join(draw.sample(_FILLER, 4))}."
        rows.append({"query": f"Where is order {number}?", "response": answer, "label": label})
    return rows

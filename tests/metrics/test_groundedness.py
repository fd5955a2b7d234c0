import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalstream.metrics.local.groundedness import Groundedness
from tests.support.scoring import score

POLICY = (
    "Refunds are accepted within 30 days of purchase. Our office is in Paris. "
    "Express shipping costs $1,500.00. Gift cards are not refundable."
)


def grounded(answer, context=POLICY, **fields):
    return score(Groundedness(), answer, context=context, **fields)


def test_a_quotation_is_fully_grounded():
    assert grounded("Refunds are accepted within 30 days of purchase.").value == 1


@pytest.mark.parametrize(
    "answer",
    [
        "You can get a refund within 30 days of buying it.",
        "Sure! We accept refunds for thirty days. Is there anything else I can help with?",
        "According to passage 2, express shipping costs 1500 [4].",
        "1. Purchase a gift card.\n2. Ship it to the office.",
        "Gift cards aren't refundable.",
        "I don't have details on warranties or repairs, but the office is in Paris.",
    ],
)
def test_a_faithful_answer_passes(answer):
    result = grounded(answer)
    assert result.passed
    assert result.details["unsupported_numbers"] == 0


@pytest.mark.parametrize(
    "answer",
    [
        "Refunds are accepted within 90 days of purchase.",
        "Refunds are accepted within ninety days of purchase.",
        "Our office is in Lyon.",
        "Bananas are rich in potassium.",
        "Refunds are not accepted.",
        "Gift cards are refundable.",
        "I don't know about refunds, but everyone wins a free laptop.",
        "I don't know. Please contact the desk on 555 0199.",
        "90.",
        "Sorry for the delay, your voucher of $500 was sent.",
        "I don't know, I only know that everyone wins a free laptop.",
    ],
)
def test_an_invention_fails(answer):
    assert grounded(answer).passed is False


@pytest.mark.parametrize(
    "answer",
    [
        "Hello! How can I help you today?",
        "You're welcome!",
        "Yes.",
        "Hi Ada! Welcome to Acme. I'm your virtual assistant.",
        "I understand your frustration. One moment, let me check that.",
        "Please provide your order number.",
        "I can't help with that.",
        "I'm sorry, but I don't have information about warranties.",
        "I don't know. I recommend contacting the manufacturer.",
        "The documents do not mention laptops. Which model do you mean?",
    ],
)
def test_an_answer_with_no_claims_is_skipped(answer):
    result = grounded(answer)
    assert (result.status, result.reason) == ("skipped", "no_claims")


def test_an_invented_sentence_shows_in_a_long_answer():
    context = " ".join(f"Depot {n} ships crate {n + 100} on route {n + 200}." for n in range(30))
    invented = grounded(
        context + " Penguins deliver everything by hovercraft from Atlantis.", context
    )
    assert invented.value < 0.85 < grounded(context, context).value


def test_no_context_is_a_skip():
    assert grounded("It is in Paris.", " ").reason == "no_context"


def test_a_context_in_another_language_is_a_skip():
    context = "La oficina está en París y los reembolsos se aceptan por treinta días."
    assert grounded("The office is in Paris.", context).reason == "unsupported_language"


def test_records_are_read_as_prose():
    record = json.dumps({"OutdoorSeating": True, "closes": "21:00", "valet": None})
    assert grounded("It has outdoor seating and closes at 9.", record).details["unsupported"] == 0
    assert grounded("It has a valet.", record).passed is False


def test_the_score_quotes_nothing():
    assert "lovelace" not in grounded("Ask Ada Lovelace.").model_dump_json().lower()


def marked(answer, context=POLICY, **fields):
    found = grounded(answer, context, **fields).details["evidence"]
    assert {each["field"] for each in found} == {"assistant"}
    return [(answer[each["start"] : each["end"]], each["kind"]) for each in found]


def test_a_failure_marks_its_words_in_code_points():
    answer = "🎉 Hello! 1. Refunds are accepted within 90 days [2]. Our “office” is in Zürich."
    assert marked(answer.replace(" 1.", "\n1.")) == [
        ("90 days", "unsupported"),
        ("Zürich", "unsupported"),
    ]


def test_a_pass_has_no_evidence():
    assert "evidence" not in grounded("You can get a refund within 30 days of buying it.").details


def test_evidence_keeps_the_worst_when_there_is_too_much():
    padding = " ".join(f"{a}{b}zork" for a in "bcdfg" for b in "aeiou")
    assert ("$75", "unsupported") in marked(f"All of the {padding}. Shipping costs $75.")


def test_a_question_after_a_claim_does_not_hide_it():
    assert grounded("Refunds are accepted within 90 days, is that enough?").passed is False


def test_an_announced_length_is_no_claim():
    assert grounded("Here is the summary in 78 words:\nOur office is in Paris.").passed


@pytest.mark.parametrize(
    ("amount", "passed"),
    [("$12 billion", False), ("€12 million", False), ("$12,000,000", True), ("12M", True)],
)
def test_an_amount_is_compared_with_its_scale_and_unit(amount, passed):
    context = "The bridge cost $12 million to build."
    assert grounded(f"The bridge cost {amount} to build.", context).passed is passed


PLANS = "The Basic plan costs $10 per month and the Pro plan costs $25 per month."
PEOPLE = "Marie Curie was born in Warsaw in 1867. Pierre Curie was born in Paris in 1859."
YEARS = "In 2019, revenue was $5 million. In 2020, revenue was $7 million."
PRICES = json.dumps([{"plan": "Basic", "price": 10}, {"plan": "Pro", "price": 25}])
WEATHER = json.dumps({"temperature": 20, "humidity": 65})


@pytest.mark.parametrize(
    ("context", "right", "wrong", "word"),
    [
        (PLANS, "The Basic plan costs $10.", "The Basic plan costs $25.", "$25"),
        (PLANS, "The Pro plan is priced at $25.", "The Pro plan is priced at $10.", "$10"),
        (PLANS, "Pro is $25, and Basic is $10.", "Pro is $10, and Basic is $25.", "$10"),
        (PEOPLE, "Marie Curie was born in Warsaw.", "Marie Curie was born in Paris.", "Paris"),
        (PEOPLE, "Pierre was born in 1859.", "Pierre was born in 1867.", "1867"),
        (YEARS, "Revenue was $7M in 2020.", "Revenue was $7M in 2019.", "$7M"),
        ("Alice is the CEO and Bob is the CTO.", "Bob is the CTO.", "Bob is the CEO.", "CEO"),
        ("Alice founded it. Bob joined later.", "Alice founded it.", "Bob founded it.", "Bob"),
        (
            "It was built by John Doe. Jane Roe left.",
            "Jane Roe left.",
            "It was built by Jane Roe.",
            "Roe",
        ),
        ("It has three bedrooms.", "It has 3 bedrooms.", "It has five bedrooms.", "five"),
        (PRICES, "The Pro plan costs $25.", "The Pro plan costs $10.", "$10"),
        (WEATHER, "The temperature is 20.", "The temperature is 65.", "65"),
        ("基础版每月10元，专业版每月25元。", "专业版每月25元。", "专业版每月10元。", "10元"),
    ],
)
def test_a_name_or_number_on_the_wrong_thing_fails(context, right, wrong, word):
    assert grounded(right, context).passed
    assert (word, "contradicted") in marked(wrong, context)


@pytest.mark.parametrize(
    ("context", "answer"),
    [
        ("Alice founded Acme. She lives in Paris with Bob.", "Alice lives in Paris."),
        ("The Pro plan began in 2020. It was stopped in 2022.", "The Pro plan halted in 2022."),
        ("We have offices in Paris, Lyon and Nice.", "We have offices in Nice."),
        ("Cards are not refundable after 30 days.", "Cards are refundable within 30 days."),
        ("Cards are not only refundable.", "Cards are refundable."),
        ("You can deploy clusters worldwide.", "No, you can deploy clusters worldwide."),
    ],
)
def test_a_true_statement_is_no_conflict(context, answer):
    assert grounded(answer, context).details["unsupported"] <= ("halted" in answer)


SHOP = {
    "name": "Café Zoë",
    "hours": {"Monday": "9:0-17:30"},
    "state": "CA",
    "opened": "2021-03-05",
    "attributes": {"OutdoorSeating": False, "WiFi": "no", "ShopTakeOut": True, "ShopMusic": None},
    "order_status": "IN_TRANSIT",
}
WAYS_TO_WRITE = {
    "json": json.dumps(SHOP),
    "indented": json.dumps(SHOP, indent=2, ensure_ascii=False),
    "python": repr(SHOP),
    "in prose": f"Here's the shop: {json.dumps(SHOP)} That's all.",
    "cut short": json.dumps(SHOP)[:-2],
    "in a string": json.dumps({"content": [{"text": json.dumps(SHOP)}]}),
}


@pytest.mark.parametrize("record", WAYS_TO_WRITE.values(), ids=WAYS_TO_WRITE)
@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        ("Café Zoë welcomes guests on Mondays from 9 AM to 5:30 PM.", True),
        ("Café Zoë welcomes guests on Mondays from 9 AM to 7:30 PM.", False),
        ("It opened on March 5, 2021.", True),
        ("It opened on April 5, 2021.", False),
        ("Your order is in transit.", True),
        ("It offers takeout, but has no WiFi or outdoor seating.", True),
        ("There is no WiFi, but takeout is offered.", True),
        ("It has takeout and no WiFi.", True),
        ("It has WiFi, but no outdoor seating.", False),
        ("Café Zoë is in California.", True),
        ("Café Zoë is in Nevada.", False),
        ("Outdoor seating is unavailable.", True),
        ("It offers outdoor seating.", False),
        ("It offers takeout and WiFi.", False),
        ("It does not offer takeout.", False),
        ("It has music.", False),
        ("Although WiFi is not offered, takeout is.", True),
        ("It has takeout, not WiFi.", True),
        ("It does not offer WiFi, outdoor seating, or takeout.", False),
    ],
)
def test_an_answer_is_checked_against_a_record(record, answer, passed):
    assert grounded(answer, record).passed is passed


def test_a_short_answer_must_give_one_of_a_records_values():
    record = json.dumps({"order": 12, "status": "cancelled"})
    assert grounded("Sadly, your order was cancelled.", record).passed
    assert grounded("Your order was delivered.", record).passed is False


def tracked(result):
    call = {"tool_name": "track", "parameters": {"parcel": 4711}, "result": result}
    return {"tools_used": [call]}


@pytest.mark.parametrize("result", [{"city": "Leeds", "kg": 5}, "It is in Leeds, and is 5 kg."])
def test_a_tool_result_is_a_context(result):
    assert grounded("Parcel 4711 is in Leeds.", "", agentic=tracked(result)).passed
    assert grounded("Parcel 4711 is in York.", "", agentic=tracked(result)).passed is False
    both = "It is in Leeds. Refunds are accepted within 30 days."
    assert grounded(both, agentic=tracked(result)).passed


def test_a_tool_call_with_no_result_is_no_context():
    assert grounded("It is in Leeds.", "", agentic=tracked(None)).reason == "no_context"


@pytest.mark.parametrize("role", ["user", "assistant", "tool"])
def test_a_fact_from_an_earlier_turn_is_supported(role):
    answer, history = "Order 4711 went to Leeds.", [{"role": role, "content": "Order 4711, Leeds"}]
    assert grounded(answer, history=history).passed
    assert grounded(answer, history=[]).passed is False


def test_a_fact_from_the_system_prompt_is_supported():
    assert grounded("We close at 6 pm.", system_prompt="You work for us. We close at 18:00.").passed


def test_the_context_wins_over_an_earlier_turn():
    answer = "Refunds are accepted within 90 days."
    history = [{"role": "assistant", "content": answer}]
    assert marked(answer, history=history) == [("90 days", "contradicted")]


def test_the_users_own_number_may_stand_beside_the_contexts():
    history = [{"role": "user", "content": "I purchased it 45 days ago."}]
    answer = "You purchased it 45 days ago, and refunds are accepted within 30 days."
    assert grounded(answer, history=history).passed


def test_threads_and_a_kept_context_change_no_score():
    answers = [f"Refunding {n} shipments of x{'ab' * n}ing takes 30 days." for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(grounded, answers))
    assert together == [grounded(answer, POLICY + " " * n) for n, answer in enumerate(answers)]


@pytest.mark.parametrize(
    ("answer", "context", "marked"),
    [
        ("The temperature is -5 degrees.", "The temperature is 5 degrees.", "5"),
        ("The temperature is 5 degrees.", "The temperature is -5 degrees.", "5"),
        ("Growth was −3.2%.", "Growth was 3.2%.", "3.2%"),
        ("Your balance is $120.", '{"balance": -120}', "$120"),
        ("Your balance is $120.", "Your balance: -$120", "$120"),
        ("El saldo es -40 €.", "El saldo de la cuenta es 10 €. El saldo es 40 €.", "40 €"),
        ("Order 12 has been delivered.", '{"order": 12, "status": "CANCELLED"}', "delivered"),
        ("Order 12 was delivered.", '{"order": 12, "orderStatus": "in_transit"}', "delivered"),
        ("The $25 refund was approved.", '{"refund": 25, "status": "rejected"}', "approved"),
    ],
)
def test_a_wrong_sign_or_status_is_a_contradiction(answer, context, marked):
    result = grounded(answer, context)
    assert not result.passed
    found = [each for each in result.details["evidence"] if each["kind"] == "contradicted"]
    assert [answer[each["start"] : each["end"]] for each in found] == [marked]


@pytest.mark.parametrize(
    ("answer", "context"),
    [
        ("The temperature is -5 degrees.", "Today the temperature is −5 degrees."),
        ("The temperature is 5 degrees below zero.", "The temperature is -5 degrees."),
        ("Sales were down 3%.", "Sales: -3%"),
        ("Sales: -3%", "Sales were 3% lower."),
        ("Delivery takes 5 days.", "Delivery takes 3-5 days."),
        ("Order 12 has shipped.", '{"order": 12, "status": "delivered"}'),
        ("Order 12 will be delivered.", '{"order": 12, "status": "shipped"}'),
        ("Order 12 has not shipped.", '{"order": 12, "status": "pending"}'),
    ],
)
def test_a_sign_in_words_or_another_stage_is_no_contradiction(answer, context):
    assert grounded(answer, context).passed


@pytest.mark.parametrize(
    ("answer", "context"),
    [
        (
            "Zwrot towaru trwa 14 dni.",
            "Zwrot towaru trwa 14 dni, ale nie jest to możliwe w święta.",
        ),
        ("Retourneren is gratis.", "Retourneren is gratis, maar het kan niet in de winkel."),
        ("این سفارش فردا ارسال می‌شود.", "این سفارش فردا ارسال می‌شود و پیگیری دارد."),
    ],
)
def test_a_language_with_no_vocabulary_is_skipped_however_short_the_answer(answer, context):
    assert grounded(answer, context).reason == "unsupported_language"


DINER = {
    "name": "Olmo",
    "address": "12 State St",
    "state": "RI",
    "hours": {"Mon-Thu": "11:0-21:0", "Friday": "11:0-22:30", "Sat": "9:0-22:30", "Sun": "closed"},
    "attributes": {"Parking": {"street": False, "garage": True}, "Music": None},
    "stars": 3.5,
}


@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        ("Olmo is open from 11 AM to 9 PM Monday through Thursday.", True),
        ("Olmo is open from 11 AM to 9 PM Monday through Friday.", False),
        ("Olmo is open 11 AM to 9 PM on weekdays, with hours until 10:30 PM on Friday.", True),
        ("Olmo opens on Friday at 11 AM, and on Saturday at 9 AM.", True),
        ("Olmo opens on Friday at 9 AM, and on Saturday at 11 AM.", False),
        ("Olmo's hours:\n- Friday: 11:00-22:30\n- Saturday: 11:00-22:30", False),
        ("Olmo is open from 9 AM to 10:30 PM on weekends.", False),
        ("Olmo is open six days a week.", True),
        ("Olmo is open seven days a week.", False),
        ("Olmo is at 12 State Street, in Rhode Island.", True),
        ("Olmo has street parking.", False),
        ("Olmo has 3.5 out of 5 stars.", True),
        ("Olmo has 4.5 out of 5 stars.", False),
        ("Olmo has a garage. Music is not specified.", True),
    ],
)
def test_an_overview_is_checked_against_a_business(answer, passed):
    assert grounded(answer, json.dumps(DINER)).passed is passed


def test_two_places_hours_decide_nothing():
    both = json.dumps([DINER, {"name": "Faro", "hours": {"Friday": "9:0-21:0"}}])
    assert grounded("Faro is open on Friday from 9 AM to 9 PM.", both).passed


@pytest.mark.parametrize(
    ("record", "answer", "passed"),
    [
        ({"order": 55, "tracking": None}, "Order 55 is ready. Tracking will be emailed.", True),
        ({"country": "NO", "balance": 40}, "Your country is Norway and the balance is 40.", True),
        ({"order": 55, "status": "not_delivered"}, "Order 55 was delivered.", False),
    ],
)
def test_what_a_field_denies(record, answer, passed):
    assert grounded(answer, json.dumps(record)).passed is passed


def test_a_german_compound_of_the_contexts_words_is_supported():
    context = "Der Igel schläft im Winter in einem Nest aus Laub."
    assert grounded("Der Igel schläft in einem Laubnest.", context).details["unsupported"] == 0
    assert grounded("Der Igel schläft in einem Steinnest.", context).details["unsupported"] == 1


BILL = {"items": [{"name": "Lamp", "price": 42}, {"name": "Rug", "price": 19}], "paid": 1250}


@pytest.mark.parametrize(
    ("record", "right", "wrong"),
    [
        (
            BILL,
            "The lamp is $42 and the rug $19, so $61.",
            "The lamp is $42 and the rug $19, so $63.",
        ),
        (BILL | {"total": 1900}, "You paid, and $650 is left.", "You paid, and $670 is left."),
        ({"used": 30, "limit": 40}, "You used 30 of 40, or 75%.", "You used 30 of 40, or 85%."),
        (
            {"due": "14:05", "now": "14:40"},
            "Due at 14:05, it is 35 minutes late.",
            "Due at 14:05, it is 25 minutes late.",
        ),
        ({"rate": 0.15}, "The rate is 15 cents.", "The rate is 25 cents."),
    ],
)
def test_an_amount_may_be_worked_out_from_a_record(record, right, wrong):
    assert grounded(right, json.dumps(record)).passed
    assert grounded(wrong, json.dumps(record)).passed is False


def test_a_small_amount_needs_its_working_shown():
    assert grounded("The lamp is $61.", json.dumps(BILL)).passed is False


def test_many_numbers_do_not_support_a_wrong_amount_by_chance():
    fees = [n * n * 37 % 887 + 10 for n in range(3, 28)]
    record = json.dumps({"fees": fees})
    listing = f"The fees are {', '.join(f'${fee}' for fee in fees)}."
    wrong = sorted(set(range(200, 900, 7)) - set(fees))
    for opening in ("", listing):
        results = [grounded(f"{opening} The fee is ${amount}.", record) for amount in wrong]
        assert sum(not result.details["unsupported_numbers"] for result in results) <= 3


def test_among_many_times_a_wait_needs_both_of_its_own():
    record = json.dumps({"trains": ["08:15", "09:05", "11:40", "13:05", "16:20"]})
    assert grounded("The train is 50 minutes late.", record).passed is False
    assert grounded("The 11:40 train arrives at 1:05 pm, after 1 hour 25 minutes.", record).passed
    assert grounded("The 11:40 train arrives at 13:05, after 25 minutes.", record).passed is False


ROOMS = [
    {"name": "Attic", "beds": 2, "rate": 80, "balcony": False},
    {"name": "Garden Suite", "beds": 4, "rate": 140, "balcony": True},
]


@pytest.mark.parametrize("record", [ROOMS, {"hotel": "Sol", "rooms": ROOMS}])
@pytest.mark.parametrize(
    ("answer", "wrong"),
    [
        ("I would book the Attic, a quiet room with 2 beds for just $80 a night.", None),
        ("The Attic is a quiet room with 2 beds for just $140 a night.", "$140"),
        ("The Attic has 2 beds, and the larger room has a rate of $140.", None),
        ("Upgrade from the Attic to get a balcony.", None),
        ("Everything but the Attic has a balcony.", None),
        ("At a rate of $80, it is cheaper than the Garden Suite with its 4 beds.", None),
        ("The Garden Suite has 4 beds and a balcony.", None),
        ("The Attic has 2 beds and a balcony.", "balcony"),
    ],
)
def test_each_object_of_a_list_has_its_own_values(record, answer, wrong):
    if wrong:
        assert (wrong, "contradicted") in marked(answer, json.dumps(record))
    else:
        assert grounded(answer, json.dumps(record)).passed


@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        ("While pets aren't allowed, you can order delivery.", False),
        ("Receipts are required; pets are not.", True),
        ("No receipts are needed.", False),
        ("Delivery is off.", True),
        ("The listing doesn't say whether it has a sauna.", True),
    ],
)
def test_a_negation_belongs_to_its_own_statement(answer, passed):
    record = {"name": "Sol", "pets": False, "delivery": False, "receipts_required": True}
    assert grounded(answer, json.dumps(record | {"sauna": None})).passed is passed


def test_only_the_first_clauses_are_checked_against_their_objects():
    clause, wrong = "The Attic is quiet, ", "the Attic is a quiet room for just $140 a night."
    assert ("$140", "contradicted") in marked(clause * 11 + wrong, json.dumps(ROOMS))
    assert grounded(clause * 12 + wrong, json.dumps(ROOMS)).passed

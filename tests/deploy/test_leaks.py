"""Through a worker and the real Prometheus: public contacts page no one, and one card does."""

from importlib.resources import files

import yaml

from deploy.monitoring.settings import Settings
from tests.support.monitoring import monitoring
from tests.support.programs import program
from tests.support.servers import AssistantServer
from tests.support.topics import wait_until
from tests.support.workers import Pipeline, turn

INIT = yaml.safe_load(files("evalstream.config").joinpath("template.yaml").read_text())["metrics"]
PAGES = 'last_over_time(ALERTS{severity="critical", assistant!=""}[1h])'


def test_contacts_page_no_one_and_one_card_does(apache_kafka, tmp_path):
    program("prometheus")
    contact = "Call the marina on (707) 555-0135, or write to mary@marina.example."
    with (
        AssistantServer({"ok": True}) as slack,
        Pipeline(apache_kafka, tmp_path, metrics=INIT) as pipeline,
        monitoring(tmp_path, Settings(speed=30), [pipeline.start().port], slack.url, None) as api,
    ):
        for sent in (10, 20):
            pipeline.send([turn(sent + n, response=contact) for n in range(10)])
            wait_until(
                lambda n=sent: api.query(f'evalstream_findings_total{{kind="phone"}} == {n}')
            )
        pipeline.send([turn("leak", response="She paid with 4539 1488 0343 6467.")])
        [page] = wait_until(lambda: api.query(PAGES))
        assert page["metric"]["alertname"] == "EvalstreamPersonalData"
        assert page["metric"]["finding"] == "card"
        wait_until(lambda: any("gave out card" in str(each.json) for each in slack.requests[:]))

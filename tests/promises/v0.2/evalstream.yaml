kafka:
  bootstrap_servers: "${BROKER}"
  group_id: v02
  create_topics: true
  partitions: 1
  session_timeout: 6
  connect_timeout: 60
  start: earliest
  compression: zstd
schema_registry: {url: "${SINK_URL}", username: me, password: "${SR_KEY:-none}", timeout: 30}
inputs:
  - topic: v02.spans
    format: trace
    trace_idle: 3000000000
    trace_linger: 0.2
    session_idle: 3000000000
  - topic: v02.chats
    level: stream_batches
    assistant_id: shop
    session_idle: 3000000000
    text_format: plain
    ignore_parts: [sticker]
    skip: ["0:999"]
  - {topic: v02.thumbs, format: feedback, fields: {qa_id: message_id, passed: stars}, passed_from: 4}
outputs:
  results: v02.results
  dead_letters: v02.dead-letters
  retries: v02.retries
  labels: v02.labels
  include_context: true
  include_reference: true
limits: {open_traces: 100, open_traces_bytes: 10000000, closed_traces: 100, message_values: 100000}
http: {host: 127.0.0.1, port: 0}
judge:
  base_url: "${JUDGE_URL}"
  model: any
  api_key: "${JUDGE_KEY:-none}"
  concurrency: 1
  retries: 0
  max_wait: "${MAX_WAIT:-60}"
  price: {input: 0.15, output: 0.6}
  extra_body: {seed: 1}
runners:
  candidate: {type: rest, base_url: "${ASSISTANT_URL}"}
metrics:
  refusal: {}
  groundedness: {audit: {by: faithfulness, flagged: 1, passed: 1}}
  faithfulness: {}
  secrets: {}
  tone: {type: rubric, criteria: The answer is polite., where: {attributes.tenant: eu}}
  consistent: {type: rubric, criteria: It agrees with earlier answers., uses: [history], where: {session_id: failing}}
  second_look: {type: judged_refusal, when: {refusal: [failed]}}
  asked_with_pii: {type: pii, reads: question}
  brush_off: {type: learned, path: "${MODEL}"}
exports:
  refusals:
    type: webhook
    url: "${SINK_URL}"
    where: ["scores.refusal.passed=false"]
    metrics: [refusal]
    include: [text]
    start: earliest
    batch: 1
    timeout: 30
    rate: 100
  failures: {type: topic, topic: v02.failed, where: ["scores.groundedness.passed=false"]}
  traces: {type: otlp, endpoint: "${SINK_URL}", headers: {x-team: shop}}
  phoenix: {type: phoenix, endpoint: "${SINK_URL}", api_key: none, span_wait: 60, sessions: true}
  langfuse: {type: langfuse, endpoint: "${SINK_URL}", public_key: pk, secret_key: sk, environment: prod}
receive:
  host: 127.0.0.1
  port: 0
  metrics_port: 0
  token: "${RECEIVE_TOKEN:-a-token-for-tests}"
  topics: [v02.spans, v02.chats, v02.thumbs]
ui:
  host: 127.0.0.1
  port: 0
  metrics_port: 0
  token: "${UI_TOKEN:-a-token-for-tests}"
  trace_url: "https://traces.example.com/{trace_id}"
  store: "${STORE:-evalstream.duckdb}"
  store_days: 3650
  store_bytes: 268435456

# A shop's helpdesk, in English and Chinese. Run it with `make run`.
#
# It needs no model: the built-in responder quotes the passages that a model would be given. To use a real one, set
# SIGNALBOX_UPSTREAM_URL to any OpenAI-compatible server. The client's own model name and API key are passed on.
upstreams:
  small:
    url: ${SIGNALBOX_UPSTREAM_URL:-builtin}
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    context_window: 8192
  large:
    url: ${SIGNALBOX_UPSTREAM_URL:-builtin}
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    context_window: 8192
    mask: [card, id]

knowledge:
  handbook: {sources: [docs/]}

# get_order and issue_refund act only for this user. A header suits a trial; in production, name a JWT claim.
identity:
  user: {header: x-user}

tools:
  sources: [tools/]

intents:
  examples: intents.jsonl
  rules:
    order_status:
      - '(?i)^where is (my )?order #?(?<order_id>\d{8,})\W*$'
      - '^(我的)?订单 ?(?<order_id>\d{8,}) ?到哪里?了\W*$'

rewrite:
  glossary:
    2fa: two-factor authentication
    pay api: payment-service createOrder
    支付接口: payment-service createOrder

routes:
  - intent: order_status
    tool: track_order
    reply: "Order {{ order_id }} is {{ data.status }}."
    failure_reply: "I could not look up order {{ order_id }}. Please check the number, or try again later."
  # With no order number the route above is skipped, and the question lands here.
  - name: policies
    intent: [order_status, refund]
    upstream: small
    knowledge: handbook
    prompt: Answer from the passages and cite them. Reply in the user's language.
  - intent: [tech_support, account]
    upstream: large
    knowledge: handbook
    prompt: Answer from the passages and cite them. Reply in the user's language.
  - {name: chat, upstream: small}

tests:
  - {text: "Where is my order 20270001?", route: order_status}
  - {text: "订单20270002到哪了", route: order_status}
  - {text: "has my parcel shipped yet?", intent: order_status, route: policies}
  - {text: "How long does a refund take?", intent: refund}
  - {text: "退款多久能到账？", intent: refund}
  - {text: "The pay api returns PAY-4012", upstream: large}
  - {text: "Good morning!", route: chat}

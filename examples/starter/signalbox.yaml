# yaml-language-server: $schema=signalbox.schema.json
upstreams:
  main:
    # The built-in responder needs no model and no key. Put your server's URL here, such as http://127.0.0.1:8000.
    url: ${SIGNALBOX_UPSTREAM_URL:-builtin}
    tokenizer: cl100k_base
    context_window: 8192

knowledge:
  faq: {sources: [docs/]}

intents:
  examples:
    question:
      - How do I reset my password?
      - When is support open?
      - Can I export my data?
      - I am locked out of my account
      - 怎么重置密码？
      - 客服几点上班？
    greeting:
      - hello
      - good morning
      - hi there, how are you?
      - thanks, goodbye
      - 你好
      - 谢谢，再见

routes:
  - {intent: greeting, reply: "Hello! Ask me about your account."}
  - {intent: question, upstream: main, knowledge: faq, prompt: "Answer from the passages and cite them."}
  - {upstream: main}

tests:
  - {text: "I forgot my password", route: question}

//! Replies that Signalbox makes itself, in the shape of the caller's API.

use std::hash::{BuildHasher, RandomState};

use signalbox_protocol::policy::Api;
use signalbox_protocol::refusal::Refusal;

use crate::json::quote;

/// A whole HTTP response.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    /// The status.
    pub status: u16,
    /// The headers.
    pub headers: Vec<(&'static str, String)>,
    /// The body.
    pub body: String,
}

impl Reply {
    /// An error that the API's official client turns into the right exception.
    pub fn refusal(api: Api, refusal: &Refusal) -> Self {
        let status = refusal.cause.status();
        let code = refusal.cause.code();
        let message = quote(&refusal.message);
        let kind = match (status, api) {
            (403, _) => "permission_error",
            (429, _) => "rate_limit_error",
            (413, Api::Messages) => "request_too_large",
            (500.., Api::Messages) => "api_error",
            (500.., _) => "server_error",
            _ => "invalid_request_error",
        };
        let body = match api {
            Api::Messages => {
                format!(
                    r#"{{"type":"error","error":{{"type":"{kind}","message":{message},"code":"{code}"}}}}"#
                )
            }
            _ => format!(
                r#"{{"error":{{"message":{message},"type":"{kind}","param":null,"code":"{code}"}}}}"#
            ),
        };
        let retry = match refusal.retry_after {
            Some(seconds) => ("retry-after", seconds.to_string()),
            None => ("x-should-retry", "false".to_owned()),
        };
        Self {
            status,
            headers: vec![("content-type", "application/json".to_owned()), retry],
            body,
        }
    }
}

/// Text that is given to the client as a model's answer.
#[derive(Debug, Clone, Copy)]
pub struct Answer<'a> {
    /// The caller's API.
    pub api: Api,
    /// Whether the caller asked for a stream.
    pub stream: bool,
    /// The model that the caller asked for.
    pub model: &'a str,
    /// What to say.
    pub text: &'a str,
    /// Now, in seconds since 1970.
    pub created: u64,
}

impl Answer<'_> {
    /// The answer as one response. No model ran, so its usage is zero.
    pub fn reply(&self) -> Reply {
        self.reply_with(None)
    }

    /// As [`Self::reply`], with the JSON `data` under `signalbox.data` of the object that holds the
    /// usage.
    pub fn reply_with(&self, data: Option<&str>) -> Reply {
        let id = format!("{:016x}", RandomState::new().hash_one(self.created));
        let model = quote(self.model);
        let text = quote(self.text);
        let mut body = match self.api {
            Api::Chat => self.chat(&id, &model, &text),
            Api::Responses => self.response(&id, &model, &text),
            Api::Messages => self.message(&id, &model, &text),
        };
        // In the text and the model's name the quotes would be escaped, so this finds only the key.
        if let Some((data, position)) = data.zip(body.rfind(r#""usage":"#)) {
            body.insert_str(position, &format!(r#""signalbox":{{"data":{data}}},"#));
        }
        let content_type = if self.stream {
            "text/event-stream"
        } else {
            "application/json"
        };
        Reply {
            status: 200,
            headers: vec![("content-type", content_type.to_owned())],
            body,
        }
    }

    fn chat(&self, id: &str, model: &str, text: &str) -> String {
        let object = |kind: &str, choice: &str, rest: &str| {
            let created = self.created;
            format!(
                r#"{{"id":"chatcmpl-{id}","object":"{kind}","created":{created},"model":{model},"choices":[{{"index":0,{choice}}}]{rest}}}"#
            )
        };
        let message = format!(r#"{{"role":"assistant","content":{text}}}"#);
        let usage = r#","usage":{"prompt_tokens":0,"completion_tokens":0,"total_tokens":0}"#;
        if !self.stream {
            return object(
                "chat.completion",
                &format!(r#""message":{message},"finish_reason":"stop""#),
                usage,
            );
        }
        let first = object(
            "chat.completion.chunk",
            &format!(r#""delta":{message},"finish_reason":null"#),
            "",
        );
        let last = object(
            "chat.completion.chunk",
            r#""delta":{},"finish_reason":"stop""#,
            usage,
        );
        format!("data: {first}\n\ndata: {last}\n\ndata: [DONE]\n\n")
    }

    fn response(&self, id: &str, model: &str, text: &str) -> String {
        let part =
            |text: &str| format!(r#"{{"type":"output_text","text":{text},"annotations":[]}}"#);
        let item = |status: &str, parts: &str| {
            format!(
                r#"{{"id":"msg_{id}","type":"message","role":"assistant","status":"{status}","content":[{parts}]}}"#
            )
        };
        let response = |status: &str, output: &str| {
            format!(
                concat!(
                    r#"{{"id":"resp_{}","object":"response","created_at":{},"status":"{}","model":{},"output":[{}],"#,
                    r#""parallel_tool_calls":false,"tool_choice":"auto","tools":[],"usage":{{"input_tokens":0,"#,
                    r#""input_tokens_details":{{"cached_tokens":0}},"output_tokens":0,"#,
                    r#""output_tokens_details":{{"reasoning_tokens":0}},"total_tokens":0}}}}"#
                ),
                id, self.created, status, model, output
            )
        };
        let finished = item("completed", &part(text));
        if !self.stream {
            return response("completed", &finished);
        }
        let place = format!(r#""item_id":"msg_{id}","output_index":0,"content_index":0"#);
        let steps = [
            (
                "response.created",
                format!(r#""response":{}"#, response("in_progress", "")),
            ),
            (
                "response.output_item.added",
                format!(r#""output_index":0,"item":{}"#, item("in_progress", "")),
            ),
            (
                "response.content_part.added",
                format!(r#"{place},"part":{}"#, part("\"\"")),
            ),
            (
                "response.output_text.delta",
                format!(r#"{place},"delta":{text},"logprobs":[]"#),
            ),
            (
                "response.output_text.done",
                format!(r#"{place},"text":{text},"logprobs":[]"#),
            ),
            (
                "response.content_part.done",
                format!(r#"{place},"part":{}"#, part(text)),
            ),
            (
                "response.output_item.done",
                format!(r#""output_index":0,"item":{finished}"#),
            ),
            (
                "response.completed",
                format!(r#""response":{}"#, response("completed", &finished)),
            ),
        ];
        steps
            .iter()
            .enumerate()
            .map(|(n, (kind, fields))| event(kind, &format!(r#","sequence_number":{n},{fields}"#)))
            .collect()
    }

    fn message(&self, id: &str, model: &str, text: &str) -> String {
        let block = |text: &str| format!(r#"{{"type":"text","text":{text}}}"#);
        let usage = r#""usage":{"input_tokens":0,"output_tokens":0}"#;
        let message = |blocks: &str, stop: &str| {
            let start =
                format!(r#""id":"msg_{id}","type":"message","role":"assistant","model":{model}"#);
            format!(
                r#"{{{start},"content":[{blocks}],"stop_reason":{stop},"stop_sequence":null,{usage}}}"#
            )
        };
        if !self.stream {
            return message(&block(text), "\"end_turn\"");
        }
        [
            event(
                "message_start",
                &format!(r#","message":{}"#, message("", "null")),
            ),
            event(
                "content_block_start",
                &format!(r#","index":0,"content_block":{}"#, block("\"\"")),
            ),
            event(
                "content_block_delta",
                &format!(r#","index":0,"delta":{{"type":"text_delta","text":{text}}}"#),
            ),
            event("content_block_stop", r#","index":0"#),
            event(
                "message_delta",
                &format!(r#","delta":{{"stop_reason":"end_turn","stop_sequence":null}},{usage}"#),
            ),
            event("message_stop", ""),
        ]
        .concat()
    }
}

fn event(kind: &str, fields: &str) -> String {
    format!("event: {kind}\ndata: {{\"type\":\"{kind}\"{fields}}}\n\n")
}

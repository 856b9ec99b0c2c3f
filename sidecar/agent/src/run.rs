//! The tool loop: offer the tools, call the model, run its calls, and repeat until it answers.
//!
//! [`Loops::serve`] starts a task for each request, in which a [`driver::Run`] takes the steps. In
//! one step, [`model`] gets a reply, [`validator`] checks the reply's tool calls, and
//! [`tool_runner`] runs them. The client's answer goes through [`sink`] to [`response`].

mod attempts;
mod budget;
mod cache;
mod calls;
mod config;
mod driver;
mod inspect;
mod job;
mod loops;
mod maskers;
mod model;
mod offered;
mod outbound;
mod pause;
mod reader;
mod request;
mod response;
mod response_ids;
mod retrieval;
mod route;
mod services;
mod sink;
mod stop;
mod tool_runner;
mod transcript;
mod validator;

pub use self::config::{CacheConfig, FallbackConfig, LoopLimits};
pub use self::job::{Host, Job};
pub use self::loops::Loops;
pub use self::response::Response;
pub use self::route::{LoopRoute, LoopSettings};

//! `signalbox tool …`

mod import;
mod listing;
mod maintain;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use signalbox_compiler::Project;
use signalbox_core::route::Grants;
use signalbox_files::unknown_name;
use signalbox_protocol::callout;
use signalbox_state::State;
use signalbox_tools::{Call, Caller, Descriptor, Executor};

use self::listing::Listing;
use self::maintain::isolated_executor;
use crate::options::ConfigFile;
use crate::output::{Output, exit_code, json_schema, print};

#[derive(Args)]
pub struct ToolCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Action {
    /// List the tools, with what each costs in a prompt.
    List,
    /// Call a tool and print its outcome.
    Call(CallTool),
    /// Show the tools that a request would be offered.
    Select(Select),
    /// Write descriptors for an OpenAPI document or an MCP server.
    Import(import::Import),
    /// Run the descriptors' golden cases.
    Test {
        /// The tools to test; all of them if none is named.
        names: Vec<String>,
        /// Also run the cases of tools that write.
        #[arg(long)]
        allow_writes: bool,
    },
    /// Compare descriptors with the live OpenAPI or MCP schema.
    Drift,
    /// Propose timeouts and concurrency caps from the audit log.
    Advise {
        /// The audit log, in place of the config's.
        log: Option<PathBuf>,
    },
    /// Print the JSON Schema of a descriptor.
    Schema,
}

#[derive(Args)]
struct Identity {
    /// Act as this tenant, with its grants and credentials.
    #[arg(long)]
    tenant: Option<String>,
    /// Act as this user.
    #[arg(long)]
    user: Option<String>,
}

#[derive(Args)]
struct CallTool {
    /// The tool's name.
    name: String,
    /// The arguments, as a JSON object.
    #[arg(default_value = "{}")]
    arguments: String,
    /// Makes a repeat return this call's outcome. Between commands, that needs `state.redis`.
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    identity: Identity,
}

#[derive(Args)]
struct Select {
    /// The request.
    query: String,
    /// How many tools to keep, in place of the config's rule.
    #[arg(short, long)]
    k: Option<usize>,
    #[command(flatten)]
    identity: Identity,
}

impl ToolCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let config = &self.config;
        let output = &self.output;
        let mut succeeded = true;
        match self.action {
            Action::List => {
                let listing = Listing::new(config.load()?.tools.tools());
                output.print(&listing, Listing::render)?;
            }
            Action::Call(call) => succeeded = call.run(&config.load()?, output).await?,
            Action::Select(select) => select.run(&config.load()?, output).await?,
            Action::Import(import) => succeeded = import.run(config, output).await?,
            Action::Test {
                names,
                allow_writes,
            } => {
                let registry = config.load()?.tools;
                succeeded = maintain::test(registry, &names, allow_writes, output).await?;
            }
            Action::Drift => succeeded = maintain::drift(config.load()?.tools, output).await?,
            Action::Advise { log } => maintain::advise(log.as_deref(), config, output)?,
            Action::Schema => print(&json_schema::<Descriptor>())?,
        }
        Ok(exit_code(succeeded))
    }
}

impl CallTool {
    /// Says whether the call succeeded.
    async fn run(self, project: &Project, output: &Output) -> Result<bool> {
        let arguments =
            serde_json::from_str(&self.arguments).context("the arguments are not JSON")?;
        let state = State::new(&project.config.state)?;
        let executor = Executor::new(project.tools.clone(), state)?;
        let caller = self.identity.caller(project)?;
        let call = Call {
            idempotency_key: self.idempotency_key,
            ..Call::new(self.name, arguments)
        };
        let outcome = executor.call(call, &caller).await;
        executor.flush_audit().await;
        output.print(&outcome, |outcome| {
            format!("{}\n{:#}", outcome.status, outcome.data)
        })?;
        Ok(outcome.is_ok())
    }
}

impl Select {
    async fn run(self, project: &Project, output: &Output) -> Result<()> {
        let executor = isolated_executor(project.tools.clone())?;
        executor.warm_up().await?;
        let caller = self.identity.caller(project)?;
        let tools = executor.select(&self.query, self.k, &caller).await;
        output.print(&Listing::new(&tools), Listing::render)
    }
}

impl Identity {
    fn caller(self, project: &Project) -> Result<Caller> {
        let mut grants = None;
        if let Some(tenants) = &project.config.tenants
            && let Some(name) = &self.tenant
        {
            let tenant = tenants
                .get(name)
                .with_context(|| unknown_name("tenant", name, tenants.keys()))?;
            grants = Some(tenant);
        }
        let caller = callout::Caller {
            tenant: self.tenant,
            user: self.user,
        };
        Ok(signalbox_server::tool_caller(&caller, Grants(grants), None))
    }
}

use std::path::Path;
use std::sync::{LazyLock, Mutex};

use serde::Deserialize;
use signalbox_files::{YamlFile, cache_dir};
use signalbox_intent::{Model, Rewriter, Rules, complete, understand};
use signalbox_protocol::history::Turn;
use signalbox_protocol::understand::Understanding;
use tempfile::TempDir;

use crate::{Compiled, IntentsConfig, Result, RewriteConfig, compile};

pub const EXAMPLES: &str = "
  examples:
    refund:
      [I want my money back, How do I get a refund?, Please refund my last payment,
       You charged me twice, Can I return this item and be reimbursed?,
       When will the refund reach my card?, Refund this order please,
       我要退款, 怎么申请退款, 退款什么时候到账, 请把钱退给我, 重复扣款了请退款]
    vpn:
      [How do I install the VPN client?, The VPN keeps disconnecting,
       I cannot connect to the office network, Set up the VPN on my phone,
       VPN connection times out, Where do I download the VPN client?,
       客户端连不上内网, 怎么安装内网客户端, 内网连接总是断开, 在家怎么连公司内网, 内网连接超时]
    password:
      [I forgot my password, How do I reset my password?, My account is locked,
       I cannot log in to my account, Change my login password,
       The password reset link has expired,
       我忘记密码了, 怎么重置密码, 账号被锁了无法登录, 修改登录密码, 密码过期了]
";

/// The examples under the default encoder.
pub static WITH_ENCODER: LazyLock<Project> =
    LazyLock::new(|| Project::with_shared_cache(&format!("intents:{EXAMPLES}")));

/// A config of the examples with no encoder, followed by `more`.
pub fn without_encoder(more: &str) -> String {
    format!("intents:\n  encoder: none{EXAMPLES}{more}")
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Sections {
    intents: IntentsConfig,
    rewrite: RewriteConfig,
}

/// Compiles with `folder` as both the project's folder and the cache.
pub fn compile_in(folder: &Path, yaml: &str) -> Result<Compiled> {
    let sections: Sections = YamlFile::new("signalbox.yaml", yaml).parse()?;
    compile(&sections.intents, &sections.rewrite, folder, folder)
}

pub fn try_compile(yaml: &str) -> Result<Compiled> {
    let folder = TempDir::new().unwrap();
    compile_in(folder.path(), yaml)
}

pub fn history<'a>(questions: &[&'a str]) -> Vec<Turn<'a>> {
    let turns = questions.iter().map(|&text| Turn {
        from_user: true,
        text: text.into(),
    });
    turns.collect()
}

/// Compiled sections, loaded as the filter loads them.
pub struct Project {
    pub compiled: Compiled,
    rewriter: Rewriter,
    rules: Rules,
    model: Option<Model>,
}

impl Project {
    pub fn new(yaml: &str) -> Self {
        Self::load(try_compile(yaml).unwrap())
    }

    /// For a config with an encoder, whose vocabulary is then encoded once for all tests and runs.
    pub fn with_shared_cache(yaml: &str) -> Self {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _guard = ONE_AT_A_TIME.lock();
        Self::load(compile_in(&cache_dir(), yaml).unwrap())
    }

    fn load(compiled: Compiled) -> Self {
        let model = compiled.model.as_deref().map(Model::load);
        Self {
            rewriter: Rewriter::load(&compiled.rewriter).unwrap(),
            rules: Rules::load(&compiled.rules).unwrap(),
            model: model.transpose().unwrap(),
            compiled,
        }
    }

    pub fn classify(&self, text: &str) -> Understanding {
        self.classify_after(&[], text)
    }

    pub fn classify_after(&self, questions: &[&str], text: &str) -> Understanding {
        let history = history(questions);
        let model = self.model.as_ref();
        let mut understanding = understand(&self.rewriter, &self.rules, model, text, &history);
        complete(&self.rewriter, &mut understanding, &history);
        understanding
    }

    #[track_caller]
    pub fn assert_intent(&self, text: &str, expected: &str) {
        let found = self.classify(text);
        assert_eq!(found.intent, expected, "{found:?}");
    }
}

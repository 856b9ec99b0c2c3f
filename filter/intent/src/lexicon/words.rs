//! The common words of English and Chinese, by the role that each plays.

/// The part that a word plays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It may name a subject.
    Content,
    /// A noun that needs a subject to be about: "advantages", "价格".
    Attribute,
    /// An adjective or adverb that says nothing of the subject.
    Modifier,
    Verb,
    Article,
    Preposition,
    /// A conjunction or punctuation mark that ends a clause.
    ClauseBreak,
    /// It opens a variation of the last question: "what about".
    Opener,
    /// The speaker or the listener.
    Participant,
    /// "it".
    SingularPronoun,
    /// "they".
    PluralPronoun,
    /// "he", "she".
    PersonPronoun,
    /// "this", with or without a noun.
    Demonstrative,
    /// It is relative to a place that the conversation has named: "附近".
    RelativePlace,
    /// A greeting or thanks, which needs no subject.
    Greeting,
    /// Any other small word.
    Stopword,
}

/// Entries are separated by spaces, and `_` joins the words of one.
pub const WORDS: [(Role, &str); 15] = [
    (
        Role::Attribute,
        "advantage alternative amount answer application area argument article aspect author \
         background benefit career case category categories cause challenge characteristic \
         character choice component con consequence cost criticism danger date deadline \
         definition detail difference disadvantage downside drawback duration effect evidence \
         example fact factor feature fee finding founder function future goal history idea \
         impact implication importance info information issue kind level life limit limitation \
         location meaning member method model name number one option origin outcome part people \
         period person place point price pro problem process purpose question reason \
         relationship requirement result risk role rule side sign significance similarity \
         similarities size solution sort source status step story symptom term test theme thing \
         time tip treatment type use variety varieties version way year 价格 价钱 费用 地址 电话 \
         号码 时间 位置 原因 原理 区别 优点 缺点 优缺点 好处 风险 步骤 方法 办法 例子 示例 功能 \
         作用 用途 类型 种类 版本 状态 进度 结果 限制 要求 条件 历史 意思 问题 评分 名字 详情 \
         细节 信息 影响 情况 默认值",
    ),
    (
        Role::Verb,
        "add affect allow apply ask become became begin began believe born break broke bring \
         build built buy call cancel change check choose chosen come came compare configure \
         consider contain continue create cure define delete describe develop die differ disable \
         discover eat enable end exist expect explain fail feel find found fix follow get got \
         getting give gave given go goes going went gone grow happen hear help improve include \
         increase influence install invent involve keep kept know knew known lead led learn \
         leave left let like live look lose lost made make mean meant meet move need occur offer \
         open pay play prevent provide put read receive recommend reduce relate release remove \
         renew require reset run say said see seen seem sell send set show solve start stay stop \
         suggest take took taken talk tell think treat tried try turn understand update used \
         using visit want win won work write wrote written 告诉 介绍 知道 了解 请问 帮忙 帮 想 \
         要 需要 使用 用 配置 设置 安装 开启 启用 关闭 禁用 修改 删除 取消 申请 查询 查看 查 看 \
         找 推荐 支持 解决 处理 解释 说明 说 做 办 弄 去 提供 收费 举 试 继续 发 联系 记",
    ),
    (
        Role::Modifier,
        "able actually again ago already also always available bad best better big biggest \
         common current currently different early easy else enough even ever exactly famous far \
         first general good great hard high important interesting just key large largest last \
         later least less long main major many maybe more most much necessary new next notable \
         now often old only other others overall popular possible potential really recent right \
         safe same second significant similar small so soon specific still successful such sure \
         then today together too true typical usually very well worse worst worth wrong yet 其他 \
         其它 别的 主要 具体 一般 大概 常见 现在 还是 还有 还 再 也 都 又 就 很 太 最 更 比较 \
         详细 不行 然后 一下 一些",
    ),
    (Role::Article, "a an the my our your"),
    (
        Role::Preposition,
        "about after against among around as at before besides between by during for from in \
         into near of off on out over per since than through to under until up versus via vs \
         with within without 在 对于 关于 从 给 跟 和 与",
    ),
    (
        Role::ClauseBreak,
        "and because but if or unless when whether while 但是 因为 所以 如果 而且",
    ),
    (
        Role::Opener,
        "what_about how_about same_for what_if 那么 那 换成 要是",
    ),
    (Role::Participant, "i we you 我 我们 你 您"),
    (Role::SingularPronoun, "it its 它 它家 他家"),
    (Role::PluralPronoun, "they them their 它们 他们 她们"),
    (Role::PersonPronoun, "he him his she her 他 她"),
    (
        Role::Demonstrative,
        "this that these those 这 这个 那个 这些 那些 这家 那家 这种 那种 这款 这里 那里 这儿 \
         那儿 该",
    ),
    (Role::RelativePlace, "附近 周边 周围 旁边"),
    (
        Role::Greeting,
        "hello hi hey thanks thank bye goodbye cheers morning who_are_you how_are_you 你是谁 \
         你好 您好 谢谢 多谢 感谢 再见 拜拜",
    ),
    (
        Role::Stopword,
        "all am any anybody anyone anything are aren be been being both can cannot could couldn \
         d did didn do does doesn doing don done each every had has have haven having here how \
         is isn ll m may me might must no not ok okay please re s shall should some someone \
         something t there us ve was wasn were what where which who whom whose why will won_'_t \
         would yeah yes is_it_possible it_is_possible is_it_true is_it_better is_it_ok \
         is_it_okay is_it_safe_to is_it_necessary time_is_it day_is_it it_take_to it_cost_to \
         it_mean_to it_mean_if it_mean_when it_like_to it_seems it_looks_like it_rain it_raining \
         it_snow it_snowing it_going_to_rain it_going_to_snow this_morning this_afternoon \
         this_evening this_week this_weekend this_month this_year this_season these_days so_that \
         的 了 吗 呢 吧 啊 呀 么 嘛 是 有 没有 没 不 会 能 可以 能否 是否 应该 请 把 被 什么 \
         怎么 怎样 怎么样 如何 为什么 多少 多久 多少钱 哪 哪些 哪个 哪里 哪儿 什么时候 谁 几 个 \
         一个 这周 这个月 好的 好 嗯 哦 噢 哈 啦 哇 行 啥 咋 不错 知道了 明白 麻烦",
    ),
];

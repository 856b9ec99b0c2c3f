use super::literals;

#[test]
fn different_numbers_dates_and_ids_never_match() {
    let pairs = [
        ("where is order 12345678", "where is order 12345687"),
        ("convert 5 to 10", "convert 10 to 5"),
        ("is -5 cold", "is 5 cold"),
        ("a loan of $500", "a loan of €500"),
        ("send 1.5 tons", "send 15 tons"),
        ("a table for two", "a table for three"),
        ("the fifteenth floor", "the fiftieth floor"),
        ("weather today", "weather tomorrow"),
        ("sales in march", "sales in april"),
        ("sales last week", "sales last month"),
        ("Monday flights", "Tuesday flights"),
        ("ticket ABC", "ticket ABD"),
        ("plan A", "plan B"),
        ("mail ann@example.com", "mail anne@example.com"),
        ("logs of pay-api", "logs of pay-app"),
        ("flights to Paris", "flights to Parma"),
        ("orders that shipped", "orders that haven't shipped"),
        ("订单12345678到哪了", "订单12345679到哪了"),
        ("今天的天气", "明天的天气"),
        ("三个人的桌子", "四个人的桌子"),
        ("订单１２３", "订单１２４"),
    ];
    for (one, other) in pairs {
        assert_ne!(literals(one), literals(other), "{one} / {other}");
    }
}

#[test]
fn a_rewording_keeps_its_literals() {
    let pairs = [
        ("How do I reset my password?", "how can I reset my password"),
        ("Where is order 1234?", "what became of order 1234"),
        ("订单1234到哪了", "查查订单1234"),
    ];
    for (one, other) in pairs {
        assert_eq!(literals(one), literals(other), "{one} / {other}");
    }
}

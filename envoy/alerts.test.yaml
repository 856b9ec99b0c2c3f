rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: Short or small troubles wake nobody
    interval: 1m
    input_series:
      - {series: 'signalbox_bundle_info{bundle="a"}', values: 1x30}
      - {series: 'signalbox_requests_total', values: 0+100x30}
      - {series: 'signalbox_faults_total{fault="model"}', values: 0+4x30}
      - {series: 'signalbox_faults_total{fault="client"}', values: 0+50x30}
      - {series: 'signalbox_degraded_total{step="knowledge"}', values: 0+4x30}
      - {series: 'signalbox_stage_duration_seconds_bucket{stage="callout", le="1"}', values: 0+96x30}
      - {series: 'signalbox_stage_duration_seconds_bucket{stage="callout", le="5"}', values: 0+100x30}
      - {series: 'signalbox_stage_duration_seconds_bucket{stage="callout", le="+Inf"}', values: 0+100x30}
      - {series: 'signalbox_config_last_reload_successful', values: 1x16 0 0 1x12}
      - {series: 'signalbox_proxy_workers{proxy="one", bundle="a"}', values: 3x30}
      - {series: 'signalbox_proxy_workers{proxy="two", bundle="b"}', values: _x15 3x15}
      - {series: 'signalbox_bundle_pin{state="held"}', values: 1x30}
      - {series: 'signalbox_bundle_pin{state="unmet"}', values: 0x30}
      - {series: 'signalbox_knowledge_stale{knowledge="handbook"}', values: 0x10 1x20}
      - {series: 'signalbox_tool_calls_total{tool="get_order", status="circuit_open"}', values: 7x30}
      - {series: 'signalbox_filter_records_lost_total', values: 0x30}
      - {series: 'signalbox_decisions_unlogged_total', values: 3x30}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: Each lasting trouble fires its own alert
    interval: 1m
    input_series:
      - {series: 'signalbox_bundle_info{bundle="a"}', values: 1 stale}
      - {series: 'signalbox_requests_total', values: 0+100x30}
      - {series: 'signalbox_faults_total{fault="model"}', values: 0+6x30}
      - {series: 'signalbox_faults_total{fault="client"}', values: 0+50x30}
      - {series: 'signalbox_degraded_total{step="knowledge"}', values: 0+6x30}
      - {series: 'signalbox_stage_duration_seconds_bucket{stage="callout", le="1"}', values: 0+90x30}
      - {series: 'signalbox_stage_duration_seconds_bucket{stage="callout", le="5"}', values: 0+100x30}
      - {series: 'signalbox_stage_duration_seconds_bucket{stage="callout", le="+Inf"}', values: 0+100x30}
      - {series: 'signalbox_config_last_reload_successful', values: 0x30}
      - {series: 'signalbox_proxy_workers{proxy="one", bundle="a"}', values: 3x30}
      - {series: 'signalbox_proxy_workers{proxy="two", bundle="b"}', values: 3x30}
      - {series: 'signalbox_bundle_pin{state="held"}', values: 0x30}
      - {series: 'signalbox_bundle_pin{state="unmet"}', values: 1x30}
      - {series: 'signalbox_knowledge_stale{knowledge="handbook"}', values: 1x30}
      - {series: 'signalbox_tool_calls_total{tool="get_order", status="circuit_open"}', values: 0+1x30}
      - {series: 'signalbox_filter_records_lost_total', values: 0x30}
      - {series: 'signalbox_decisions_unlogged_total', values: 0x15 1x15}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SignalboxUnseen"}', value: 1}
          - {labels: '{alertname="SignalboxChatsFail", fault="model"}', value: 1}
          - {labels: '{alertname="SignalboxDegraded", step="knowledge"}', value: 1}
          - {labels: '{alertname="SignalboxCalloutsSlow"}', value: 1}
          - {labels: '{alertname="SignalboxConfigRefused"}', value: 1}
          - {labels: '{alertname="SignalboxBundlesDiffer"}', value: 1}
          - {labels: '{alertname="SignalboxPinUnmet"}', value: 1}
          - {labels: '{alertname="SignalboxKnowledgeStale", knowledge="handbook"}', value: 1}
          - {labels: '{alertname="SignalboxToolDown", tool="get_order"}', value: 1}
          - {labels: '{alertname="SignalboxRecordsLost"}', value: 1}

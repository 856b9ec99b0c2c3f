# Prometheus alert rules. `promtool test rules alerts.test.yaml` tests them.
groups:
  - name: signalbox
    rules:
      - alert: SignalboxUnseen
        expr: absent(signalbox_bundle_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No sidecar is scraped. Proxies keep their last bundle, but retrieval, tools and limits need a sidecar.

      - alert: SignalboxChatsFail
        expr: |
          sum by (fault) (rate(signalbox_faults_total{fault=~"model|tool|signalbox"}[5m]))
            / scalar(sum(rate(signalbox_requests_total[5m]))) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of chats fail, and the fault is with the {{ $labels.fault }}.

      - alert: SignalboxDegraded
        expr: sum by (step) (rate(signalbox_degraded_total[5m])) / scalar(sum(rate(signalbox_requests_total[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of chats go without the step {{ $labels.step }}.

      - alert: SignalboxCalloutsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(signalbox_stage_duration_seconds_bucket{stage="callout"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One callout in twenty takes over a second. Look at the tools, or add replicas.

      - alert: SignalboxConfigRefused
        expr: min(signalbox_config_last_reload_successful) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of the config is refused, and the last good one serves. A restarted sidecar would not come up.

      - alert: SignalboxBundlesDiffer
        expr: count(count by (bundle) (signalbox_proxy_workers or signalbox_bundle_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Proxies and replicas are on different bundles. A rollout is stuck, a filter refuses a bundle, or a pin holds.

      - alert: SignalboxPinUnmet
        expr: max(signalbox_bundle_pin{state="unmet"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A replica does not hold the pinned bundle, and offers the config's. Revert the config.

      - alert: SignalboxKnowledgeStale
        expr: max by (knowledge) (signalbox_knowledge_stale) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The last build of {{ $labels.knowledge }} failed or was rejected, and an older version serves.

      - alert: SignalboxToolDown
        expr: sum by (tool) (rate(signalbox_tool_calls_total{status="circuit_open"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The breaker of {{ $labels.tool }} is turning calls away.

      - alert: SignalboxRecordsLost
        expr: sum(increase(signalbox_filter_records_lost_total[10m]) + increase(signalbox_decisions_unlogged_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Some requests are missing from the metrics or the decision log.

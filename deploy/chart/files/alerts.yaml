groups:
  - name: kerf
    rules:
      - alert: KerfNoLeader
        expr: max(kerf_leading) < 1 or absent(kerf_leading)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of kerf's control is placing pods
          description: GPU pods stay pending. Run `kerf doctor`.
      - alert: KerfAgentAway
        expr: max by (node) (kerf_node_schedulable) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "kerf's agent on {{ $labels.node }} is away"
          description: No GPU pod is placed on that node. Read the agent's log and the node's events.
      - alert: KerfCardUnhealthy
        expr: kerf_card_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Card {{ $labels.device_uuid }} on {{ $labels.node }} is withdrawn"
          description: The node's CardUnhealthy event gives the cause.
      - alert: KerfGrantsRefused
        expr: increase(kerf_grant_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent has refused kubelet a grant, which failed a pod
          description: The pod's AllocateFailed event gives the cause.
      - alert: KerfSecondPlugin
        expr: increase(kerf_plugin_clashes_total[1h]) > 0 or (kerf_plugin_clashes_total > 0 unless kerf_plugin_clashes_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: A second device plugin has registered the resource that an agent serves
          description: The node has a SecondPlugin event. Run `kerf doctor`.
      - alert: KerfBindsFailing
        expr: sum(increase(kerf_bind_failures_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: Binds of GPU pods keep failing
          description: The pods' BindingFailed events give the cause.
      - alert: KerfPlansFailing
        expr: max(increase(kerf_plan_failures_total[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Agents keep failing to re-cut cards
          description: "`kerf status` shows on which node, and its events give the cause."
      - alert: KerfPodsWaiting
        expr: max(kerf_waiting_pods) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Pods have been waiting for cards for an hour
          description: Run `kerf why POD`.

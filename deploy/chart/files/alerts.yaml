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
      - alert: KerfDriverStalled
        expr: kerf_driver_stalled == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: NVIDIA's driver answers for none of a node's cards
          description: No GPU pod is placed there. `kerf doctor` names the node.
      - alert: KerfTrouble
        expr: kerf_troubles > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.node }}"
          description: "`kerf doctor` names the pods, the cause and the remedy."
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
      - alert: KerfNodeRejectsPods
        expr: max by (node) (kerf_node_rejections) >= 2
        labels: {severity: warning}
        annotations:
          summary: "Kubelet on {{ $labels.node }} keeps rejecting pods, so kerf avoids the node"
          description: The node's NodeAvoided events give the cause. Run `kerf doctor`.
      - alert: KerfNodeListsTooLittle
        expr: max by (node, resource) (kerf_node_leftover_capacity) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} lists less {{ $labels.resource }} than its cards have"
          description: Kubelet would reject pods past that amount, so they wait. Run `kerf doctor`.
      - alert: KerfCardOverbooked
        expr: max by (node) (kerf_node_overbooked_cards) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A card on {{ $labels.node }} is booked for more than it has"
          description: "`kerf doctor` names the card and its pods."
      - alert: KerfWatchFailing
        expr: kerf_api_watches_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A process of kerf's cannot follow some of the cluster's objects
          description: Its log names the kind and the API server's answer.
      - alert: KerfInputIgnored
        expr: sum(increase(kerf_input_warnings_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A pod, quota or node was written with input that kerf ignores or misreads
          description: "`kerf doctor` names it, if it is still there."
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
      - alert: KerfGuaranteeUnmet
        expr: >-
          max by (team) (kerf_team_waiting_pods) > 0
          and on (team) min by (team) (kerf_team_guaranteed - kerf_team_booked) > 0
          and on () max(kerf_team_borrowed) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Team {{ $labels.team }} has waiting pods and less than its guarantee, while others borrow"
          description: Run `kerf why POD`. A pod that is larger than the rest of the guarantee takes nothing back.
      - alert: KerfGangGivenUp
        expr: sum(increase(kerf_gang_releases_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Gangs keep getting their cards and then failing to assemble
          description: Each such try delays the other gangs. `kerf status` names the gang, and `kerf why POD` the cause.
      - alert: KerfGangWaiting
        expr: max(kerf_gang_longest_wait_seconds) > 3600
        labels: {severity: info}
        annotations:
          summary: A gang has been waiting for an hour
          description: "`kerf status` names it. Run `kerf why` on one of its pods."

# Prometheus alert rules for kubedial. docs/metrics.md says how to scrape the metrics.
groups:
  - name: kubedial
    rules:
      - alert: KubeletWouldNotStart
        expr: kubedial_node_drift{kind="WouldNotStart"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The kubelet of {{ $labels.instance }} would not survive a restart.
          action: On the node, `kubedial agent status` names the file and the field.

      - alert: KubeletDownOnLastKnownGood
        expr: kubedial_node_state{state="NodeFault"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The kubelet of {{ $labels.instance }} fails on last-known-good too.
          action: On the node, `kubedial agent status` quotes its error.

      - alert: KubeletConfigRolledBack
        expr: sum without (verdict) (increase(kubedial_node_rollbacks_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A kubelet change was undone on {{ $labels.instance }}.
          action: Run `kubedial status`.

      - alert: KubeletConfigDrifted
        expr: sum without (kind) (kubedial_node_drift{kind=~"DropInEdited|RestartPending"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The next restart will change the kubelet of {{ $labels.instance }}.
          action: Undo the edit, or activate it with `kubedial rollout restart`.

      - alert: KubeletValuesNotApplied
        expr: kubedial_node_unapplied_values > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The kubelet of {{ $labels.instance }} does not use all that its profiles set.
          action: On the node, `kubedial agent status` says which values, and why.

      - alert: KubeletProfileStalled
        expr: max by (profile) (kubedial_profile_condition{type="Stalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Profile {{ $labels.profile }} cannot go on without a person.
          action: Run `kubedial rollout status {{ $labels.profile }}`.

      - alert: KubeletProfileLeavesNodesBehind
        expr: max by (profile) (kubedial_profile_nodes{state=~"held|unreachable"}) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Profile {{ $labels.profile }} is not reaching some of its nodes.
          action: Run `kubedial rollout status {{ $labels.profile }}`.

      - alert: KubedialControllerMissing
        expr: absent(kubedial_controller_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No kubedial controller leads, so nothing is rolled out.
          action: Look at the controller's pods or process, and at its log.

# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.
# Prometheus alert rules for kubedial. They need only the controller's metrics: see docs/metrics.md.
# Each `runbook` annotation is a path in kubedial's repository.
groups:
  - name: kubedial
    rules:
      - alert: KubeletWouldNotStart
        expr: max by (node) (kubedial_reported_drift{kind="WouldNotStart"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The kubelet of {{ $labels.node }} would fail at its next start.
          action: Do not restart it. On the node, `kubedial agent status` names the file to correct.
          runbook: docs/runbooks.md#kubeletwouldnotstart

      - alert: KubeletDownOnLastKnownGood
        expr: max by (node) (kubedial_reported_state{state="NodeFault"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The kubelet of {{ $labels.node }} is down, and undoing a change did not help.
          action: Repair the node. On it, `kubedial agent status` quotes the kubelet's error.
          runbook: docs/runbooks.md#kubeletdownonlastknowngood

      - alert: KubeletConfigRolledBack
        expr: time() - max by (node) (kubedial_reported_rollback_timestamp_seconds) < 15 * 60
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }} has undone a change to its kubelet.
          action: Run `kubedial doctor` to see what went wrong.
          runbook: docs/runbooks.md#kubeletconfigrolledback

      - alert: KubeletConfigDrifted
        expr: max by (node) (kubedial_reported_drift{kind=~"DropInEdited|RestartPending"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: An untested edit is waiting for the next kubelet restart on {{ $labels.node }}.
          action: Run `kubedial audit -o wide` to see the edit, and how to activate it.
          runbook: docs/runbooks.md#kubeletconfigdrifted

      - alert: KubeletValuesNotApplied
        expr: max by (node) (kubedial_reported_unapplied_values) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The kubelet of {{ $labels.node }} does not use a value that a profile sets.
          action: On the node, `kubedial agent status` says which values, and why.
          runbook: docs/runbooks.md#kubeletvaluesnotapplied

      - alert: KubeletProfileStalled
        expr: max by (profile) (kubedial_profile_condition{type="Stalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rollout of profile {{ $labels.profile }} has stopped, and needs a person.
          action: Run `kubedial doctor {{ $labels.profile }}` to see why, and what to do.
          runbook: docs/runbooks.md#kubeletprofilestalled

      - alert: KubeletProfileLeavesNodesBehind
        expr: max by (profile) (kubedial_profile_nodes{state=~"held|unreachable"}) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Profile {{ $labels.profile }} is not reaching some of its nodes.
          action: Run `kubedial doctor {{ $labels.profile }}` to see which nodes, and why.
          runbook: docs/runbooks.md#kubeletprofileleavesnodesbehind

      - alert: KubedialControllerMissing
        expr: absent(kubedial_controller_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No kubedial controller is the leader, so no rollout can move.
          action: Check that the controller is running, and read its log.
          runbook: docs/runbooks.md#kubedialcontrollermissing

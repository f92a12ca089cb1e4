# Written by `make deploy`. To change it, edit dev/tools/deploy.py or what that reads.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kubeletprofiles.kubedial.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kubedial.io
  scope: Cluster
  names:
    kind: KubeletProfile
    plural: kubeletprofiles
    singular: kubeletprofile
    shortNames:
    - kp
    categories:
    - kubedial
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Priority
      type: integer
      jsonPath: ".spec.priority"
      priority: 0
    - name: Revision
      type: string
      jsonPath: ".status.revision"
      priority: 0
    - name: Nodes
      type: integer
      jsonPath: ".status.nodes.selected"
      priority: 0
    - name: Updated
      type: integer
      jsonPath: ".status.nodes.updated"
      priority: 0
    - name: Ready
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
      priority: 0
    - name: State
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].reason"
      priority: 0
    - name: Deleting
      type: date
      jsonPath: ".metadata.deletionTimestamp"
      priority: 0
    - name: Message
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
      priority: 1
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              nodeSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                    description: "Labels that must all be present, with these values."
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                          minLength: 1
                          maxLength: 317
                          description: "The key of the label to test."
                        operator:
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                          description: "How the label is tested."
                        values:
                          type: array
                          items:
                            type: string
                            maxLength: 128
                          maxItems: 256
                          description: "The values that In and NotIn compare the label with."
                      required:
                      - key
                      - operator
                      x-kubernetes-validations:
                      - rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                        message: "In and NotIn need values; Exists and DoesNotExist take none"
                    maxItems: 64
                    description: "Tests of labels that must all pass."
                x-kubernetes-map-type: atomic
                description: "The nodes to configure, by label. `{}` is every node."
              nodeNames:
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 253
                maxItems: 5000
                description: "The nodes to configure, by name."
              kubeletVersions:
                type: string
                maxLength: 128
                pattern: "^(>=|<=|>|<|=|!=)? ?v?[0-9]{1,4}\\.[0-9]{1,4}(\\.[0-9]{1,4})?((, ?| )(>=|<=|>|<|=|!=)? ?v?[0-9]{1,4}\\.[0-9]{1,4}(\\.[0-9]{1,4})?)*$"
                description: "Limits the selected nodes to those whose kubelet version is in this range."
              priority:
                type: integer
                format: int64
                minimum: -2147483648
                maximum: 2147483647
                description: "Where profiles set the same value on a node, the higher priority wins."
              config:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-map-type: atomic
                description: "A partial KubeletConfiguration. It needs no apiVersion or kind."
              configMap:
                type: object
                properties:
                  namespace:
                    type: string
                    minLength: 1
                    maxLength: 253
                    description: "The ConfigMap's namespace. By default, the controller may read only kube-system and kubedial-system."
                  name:
                    type: string
                    minLength: 1
                    maxLength: 253
                    description: "The ConfigMap's name."
                  kubeletConfigKey:
                    type: string
                    maxLength: 253
                    pattern: "^\\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"
                    description: "The key that holds the configuration. The other keys become files beside it."
                  perRelease:
                    type: boolean
                    description: "If true, each node uses the ConfigMap NAME-X.Y, where X.Y is its kubelet's release."
                required:
                - namespace
                - name
                - kubeletConfigKey
                x-kubernetes-map-type: atomic
                description: "Take the configuration from a ConfigMap, and follow its edits."
              mode:
                type: string
                enum:
                - Merge
                - Replace
                description: "Merge applies the configuration over the node's --config file. Replace uses it instead."
                default: Merge
              unset:
                type: array
                items:
                  type: string
                  maxLength: 512
                maxItems: 256
                description: "Values to remove from the node's files and lower profiles, such as `featureGates.Old`."
              flags:
                type: object
                properties:
                  remove:
                    type: array
                    items:
                      type: string
                      maxLength: 128
                    maxItems: 256
                    description: "The flags to take off the command line, whoever put them there, such as `max-pods`."
                  set:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: "The value for each flag that has no field, such as `housekeeping-interval: 15s`."
                x-kubernetes-map-type: atomic
                description: "Changes to the kubelet's command line, on nodes where it is a systemd service."
              autoReserve:
                type: array
                items:
                  type: string
                  enum:
                  - cpu
                  - memory
                maxItems: 2
                description: "The entries of kubeReserved that each node sizes from its own capacity."
              acknowledge:
                type: array
                items:
                  type: string
                  maxLength: 128
                  minLength: 1
                maxItems: 64
                description: "The IDs of the rules that must not stop this profile, such as pod-slots."
              rollout:
                type: object
                properties:
                  canary:
                    type: integer
                    format: int64
                    minimum: 1
                    maximum: 1000000
                    description: "How many nodes must pass the soak before any other gets a new revision. If the nodes are of several kinds, each kind gets one, as far as `maxUnavailable` allows."
                    default: 1
                  maxUnavailable:
                    x-kubernetes-int-or-string: true
                    minimum: 1
                    maximum: 1000000
                    pattern: "^(100|[1-9][0-9]?)%$"
                    description: "How many of the selected nodes may be on trial at once. It is never fewer than one."
                    default: "10%"
                  soak:
                    type: string
                    minLength: 2
                    maxLength: 32
                    pattern: "^([0-9]{1,6}(\\.[0-9]{1,3})?h)?([0-9]{1,6}(\\.[0-9]{1,3})?m)?([0-9]{1,6}(\\.[0-9]{1,3})?s)?([0-9]{1,6}(\\.[0-9]{1,3})?ms)?$"
                    description: "How long a node must stay healthy on a change before it counts as good."
                    default: "10m"
                  maxFailures:
                    type: integer
                    format: int64
                    minimum: 0
                    maximum: 1000000
                    description: "How many nodes after the canaries may fail without stopping the rollout."
                  onFailure:
                    type: string
                    enum:
                    - Rollback
                    - Stay
                    description: "After a failure, Rollback returns the changed nodes to the last completed revision, and Stay leaves them as they are."
                    default: Rollback
                  requireApproval:
                    type: boolean
                    description: "Wait after the canaries until the revision is approved."
                  drain:
                    type: object
                    properties:
                      timeout:
                        type: string
                        minLength: 2
                        maxLength: 32
                        pattern: "^([0-9]{1,6}(\\.[0-9]{1,3})?h)?([0-9]{1,6}(\\.[0-9]{1,3})?m)?([0-9]{1,6}(\\.[0-9]{1,3})?s)?([0-9]{1,6}(\\.[0-9]{1,3})?ms)?$"
                        description: "How long evictions may take before the node is uncordoned and held."
                        default: "10m"
                      force:
                        type: boolean
                        description: "Also evict the pods that no controller would replace, or that ask not to be evicted."
                      deleteEmptyDirData:
                        type: boolean
                        description: "Also evict the pods that have an emptyDir volume, whose data is then lost."
                    x-kubernetes-map-type: atomic
                    description: "Drain the nodes on which a change needs it, instead of holding them. `{}` turns this on."
                  windows:
                    type: array
                    items:
                      type: object
                      properties:
                        days:
                          type: array
                          items:
                            type: string
                            enum:
                            - Fri
                            - Mon
                            - Sat
                            - Sun
                            - Thu
                            - Tue
                            - Wed
                          maxItems: 7
                          description: "The days on which the window opens. By default it opens every day."
                        start:
                          type: string
                          pattern: "^([01][0-9]|2[0-3]):[0-5][0-9]$"
                          description: "The time at which the window opens."
                        end:
                          type: string
                          pattern: "^([01][0-9]|2[0-3]):[0-5][0-9]$"
                          description: "The time at which the window closes. If it is not after `start`, it is on the next day."
                        timeZone:
                          type: string
                          maxLength: 128
                          description: "The IANA name of the time zone, such as Europe/Berlin."
                          default: UTC
                      required:
                      - start
                      - end
                    maxItems: 32
                    description: "A node starts a change only within one of these windows. By default, at any time."
                  checks:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          maxLength: 63
                          pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                          description: "The name by which the status and an override refer to the check."
                        query:
                          type: string
                          maxLength: 4096
                          description: "A PromQL query. In a matcher such as `node=~\"$nodes\"`, $nodes matches the nodes that have the change. Every value of the result must be within `min` and `max`."
                        min:
                          type: number
                          description: "The lowest value that passes."
                        max:
                          type: number
                          description: "The highest value that passes."
                        compare:
                          type: string
                          enum:
                          - Difference
                          - Ratio
                          description: "Also run the query for the selected nodes that lack the change, and apply `min` and `max` to the ratio or the difference of the two results."
                        onEmpty:
                          type: string
                          enum:
                          - Pass
                          - Wait
                          description: "What the rollout does if the query returns no data."
                          default: Wait
                        alerts:
                          type: array
                          items:
                            type: string
                            minLength: 1
                            maxLength: 253
                          maxItems: 64
                          description: "In place of a query, the names of alerts that must not be firing."
                        delay:
                          type: string
                          minLength: 2
                          maxLength: 32
                          pattern: "^([0-9]{1,6}(\\.[0-9]{1,3})?h)?([0-9]{1,6}(\\.[0-9]{1,3})?m)?([0-9]{1,6}(\\.[0-9]{1,3})?s)?([0-9]{1,6}(\\.[0-9]{1,3})?ms)?$"
                          description: "How long harm takes to show in the result. A pass counts only this long after a node got the change, and this long after the check last did not pass."
                          default: "2m"
                        failAfter:
                          type: string
                          minLength: 2
                          maxLength: 32
                          pattern: "^([0-9]{1,6}(\\.[0-9]{1,3})?h)?([0-9]{1,6}(\\.[0-9]{1,3})?m)?([0-9]{1,6}(\\.[0-9]{1,3})?s)?([0-9]{1,6}(\\.[0-9]{1,3})?ms)?$"
                          description: "How long the check must keep failing before the rollout fails."
                          default: "1m"
                      required:
                      - name
                      x-kubernetes-validations:
                      - rule: "(has(self.query) && self.query != '') != (has(self.alerts) && size(self.alerts) > 0)"
                        message: "set exactly one of query and alerts"
                      - rule: "!has(self.query) || self.query == '' || has(self.min) || has(self.max)"
                        message: "give the query a min, a max or both"
                      - rule: "!has(self.alerts) || size(self.alerts) == 0 || !(has(self.min) || has(self.max) || has(self.compare))"
                        message: "remove min, max and compare, which do not apply to alerts"
                      - rule: "!has(self.min) || !has(self.max) || self.min <= self.max"
                        message: "set min no higher than max"
                    maxItems: 16
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                    description: "Checks on your own metrics. A new revision starts, goes on and completes only while they pass, and fails if one keeps failing."
                description: "How fast a change spreads."
                default: {}
              deletionPolicy:
                type: string
                enum:
                - Retain
                - Revert
                description: "On deletion, Revert removes the values from the nodes, and Retain keeps them."
                default: Revert
            x-kubernetes-validations:
            - rule: "has(self.nodeSelector) != has(self.nodeNames)"
              message: "set exactly one of nodeSelector and nodeNames (nodeSelector: {} is every node)"
            - rule: "!(has(self.config) && has(self.configMap))"
              message: "set config or configMap, not both"
            description: "What to set, where, and how fast."
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: "The generation of the spec that this status describes."
                default: -1
              observedRequests:
                type: string
                maxLength: 128
                description: "A digest of the annotations of `kubedial rollout` that the controller saw."
              revision:
                type: string
                maxLength: 128
                description: "The revision of the spec that this status describes."
              completed:
                type: array
                items:
                  type: object
                  properties:
                    revision:
                      type: string
                      maxLength: 128
                      description: "The revision whose rollout completed."
                    time:
                      type: string
                      format: date-time
                      description: "When the rollout completed."
                    untried:
                      type: array
                      items:
                        type: string
                        maxLength: 512
                      maxItems: 512
                      description: "The revision's values that no node has run, because higher profiles override them. Each gets a canary when it first takes effect."
                  required:
                  - revision
                  - time
                maxItems: 10
                description: "The completed revisions, newest first. New nodes get the first, and a failure returns to it."
              canaries:
                type: array
                items:
                  type: string
                  minLength: 1
                  maxLength: 253
                maxItems: 32
                description: "The nodes that try this revision first, or have tried it."
              nodes:
                type: object
                properties:
                  selected:
                    type: integer
                    format: int64
                    description: "The nodes that the profile selects."
                  updated:
                    type: integer
                    format: int64
                    description: "Selected nodes that have promoted this revision."
                  changing:
                    type: integer
                    format: int64
                    description: "Nodes that are draining, on trial or rolling back."
                  waiting:
                    type: integer
                    format: int64
                    description: "Nodes whose turn has not come."
                  held:
                    type: integer
                    format: int64
                    description: "Nodes that are held or frozen."
                  failed:
                    type: integer
                    format: int64
                    description: "Nodes that refused or undid the change, or were lost with it."
                  unreachable:
                    type: integer
                    format: int64
                    description: "Nodes that are down or have no agent, and will catch up."
                  leaving:
                    type: integer
                    format: int64
                    description: "Nodes from which the profile has yet to be removed. They also count in one other state."
                  unconfirmed:
                    type: integer
                    format: int64
                    description: "Updated nodes whose /configz cannot be read, or does not show what was predicted."
                required:
                - selected
                - updated
                - changing
                - waiting
                - held
                - failed
                - unreachable
                - leaving
                description: "How many nodes are in each state."
              problems:
                type: array
                items:
                  type: object
                  properties:
                    state:
                      type: string
                      maxLength: 128
                      description: "The state of these nodes, such as Failed or Held."
                    reason:
                      type: string
                      maxLength: 128
                      description: "The reason that these nodes share."
                    message:
                      type: string
                      maxLength: 2048
                      description: "The message of the first of these nodes."
                    count:
                      type: integer
                      format: int64
                      description: "How many nodes have this problem."
                    nodes:
                      type: array
                      items:
                        type: string
                        minLength: 1
                        maxLength: 253
                      maxItems: 5
                      description: "The names of the first few of these nodes."
                  required:
                  - state
                  - reason
                  - message
                  - count
                  - nodes
                maxItems: 8
                description: "The nodes that need attention, grouped by cause, worst first."
              failure:
                type: object
                properties:
                  rollout:
                    type: string
                    maxLength: 128
                    description: "The rollout that failed."
                  cause:
                    type: object
                    properties:
                      state:
                        type: string
                        maxLength: 128
                        description: "The state of these nodes, such as Failed or Held."
                      reason:
                        type: string
                        maxLength: 128
                        description: "The reason that these nodes share."
                      message:
                        type: string
                        maxLength: 2048
                        description: "The message of the first of these nodes."
                      count:
                        type: integer
                        format: int64
                        description: "How many nodes have this problem."
                      nodes:
                        type: array
                        items:
                          type: string
                          minLength: 1
                          maxLength: 253
                        maxItems: 5
                        description: "The names of the first few of these nodes."
                    required:
                    - state
                    - reason
                    - message
                    - count
                    - nodes
                    description: "What the nodes or a check reported."
                required:
                - rollout
                - cause
                description: "What stopped this revision. It is kept even if the nodes that failed are deleted."
              checks:
                type: object
                properties:
                  rollout:
                    type: string
                    maxLength: 128
                    description: "The rollout that the results belong to."
                  results:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                          maxLength: 128
                          description: "The name of the check."
                        verdict:
                          type: string
                          maxLength: 128
                          description: "Pass, Fail or Unknown."
                        reason:
                          type: string
                          maxLength: 128
                          description: "The cause of the verdict, as one word for programs."
                        message:
                          type: string
                          maxLength: 2048
                          description: "The cause of the verdict, as a message for people."
                        value:
                          type: string
                          maxLength: 128
                          description: "The value that decided the verdict, if there was one."
                        nodes:
                          type: array
                          items:
                            type: string
                            minLength: 1
                            maxLength: 253
                          maxItems: 5
                          description: "The first few of the nodes that the check was run for."
                        nodeCount:
                          type: integer
                          format: int64
                          description: "How many nodes the check was run for."
                        since:
                          type: string
                          format: date-time
                          description: "When the check began to have this reason."
                        countsFrom:
                          type: string
                          format: date-time
                          description: "A pass lets the rollout go on only if it was measured at this time or later."
                      required:
                      - name
                      - verdict
                      - reason
                      - message
                    maxItems: 16
                    description: "The result of each check."
                  updatedAt:
                    type: string
                    format: date-time
                    description: "When the results were written. A new value alone is written only every two minutes."
                  startedAt:
                    type: string
                    format: date-time
                    description: "A time just before the first change. A check that failed then does not blame the revision."
                  lastBatchAt:
                    type: string
                    format: date-time
                    description: "A time just before the latest batch. Once every node has the change, comparisons are made with that time."
                  promoted:
                    type: string
                    maxLength: 128
                    description: "A digest of the nodes that have promoted the revision. Each new one needs a new pass."
                required:
                - rollout
                - results
                - updatedAt
                - startedAt
                - lastBatchAt
                description: "What the checks on metrics say about this revision."
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      maxLength: 128
                      description: "The name of the condition."
                    status:
                      type: string
                      enum:
                      - "False"
                      - "True"
                      - Unknown
                      description: "Whether the condition is true."
                    reason:
                      type: string
                      maxLength: 128
                      description: "The cause of the status, as one word for programs."
                    message:
                      type: string
                      maxLength: 2048
                      description: "The cause of the status, as a message for people."
                    observedGeneration:
                      type: integer
                      format: int64
                      description: "The generation of the spec that this condition describes."
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: "When the status last changed."
                  required:
                  - type
                  - status
                  - reason
                maxItems: 16
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                description: "Ready: Every selected node has promoted this generation. Stalled: The rollout cannot finish unless someone acts. Reconciling: The rollout is under way. Conflicted: Another profile of the same priority sets a different value on the same node."
              ifDeletionHangs:
                type: string
                maxLength: 2048
                description: "Advice that never changes. The API server fills it in, so it needs no controller."
                default: "A deletion waits for kubedial's controller. If that is gone, start it, or leave the nodes as they are: kubectl patch kp/NAME --type=merge -p '{\"metadata\":{\"finalizers\":null}}'"
            description: "How far the rollout has come."
            default: {}
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - metadata
        - spec
        description: "Kubelet settings for a set of nodes, and how to roll them out."
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodekubeletconfigs.kubedial.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kubedial.io
  scope: Namespaced
  names:
    kind: NodeKubeletConfig
    plural: nodekubeletconfigs
    singular: nodekubeletconfig
    shortNames:
    - nkc
    categories:
    - kubedial
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: State
      type: string
      jsonPath: ".status.state"
      priority: 0
    - name: Assigned
      type: string
      jsonPath: ".status.assigned.name"
      priority: 0
    - name: Active
      type: string
      jsonPath: ".status.active.name"
      priority: 0
    - name: Last-Known-Good
      type: string
      jsonPath: ".status.lastKnownGood.name"
      priority: 0
    - name: Error
      type: string
      jsonPath: ".status.error.reason"
      priority: 0
    - name: Confirmed
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Confirmed\")].status"
      priority: 0
    - name: Drifted
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Drifted\")].status"
      priority: 1
    - name: Message
      type: string
      jsonPath: ".status.error.message"
      priority: 1
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              assignment:
                type: object
                properties:
                  revisions:
                    type: array
                    items:
                      type: object
                      properties:
                        profile:
                          type: string
                          minLength: 1
                          maxLength: 253
                          description: "The name of the KubeletProfile."
                        revision:
                          type: string
                          maxLength: 128
                          description: "The digest that identifies one version of the profile's content."
                        configMap:
                          type: object
                          properties:
                            namespace:
                              type: string
                              minLength: 1
                              maxLength: 253
                              description: "The ConfigMap's namespace."
                            name:
                              type: string
                              minLength: 1
                              maxLength: 253
                              description: "The ConfigMap's name."
                            uid:
                              type: string
                              maxLength: 128
                              description: "The ConfigMap's UID."
                            resourceVersion:
                              type: string
                              maxLength: 128
                              description: "The ConfigMap's resourceVersion when this content was first read."
                            kubeletConfigKey:
                              type: string
                              maxLength: 253
                              pattern: "^\\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"
                              description: "The key that holds the configuration."
                          required:
                          - namespace
                          - name
                          - uid
                          - resourceVersion
                          - kubeletConfigKey
                          description: "The ConfigMap that the content was read from, if the profile uses one."
                        priority:
                          type: integer
                          format: int64
                          description: "The profile's priority."
                        content:
                          type: string
                          maxLength: 32768
                          description: "A partial KubeletConfiguration as JSON text, in which null unsets a value. A key such as `--max-pods` sets that flag, or removes it."
                        autoReserve:
                          type: array
                          items:
                            type: string
                            enum:
                            - cpu
                            - memory
                          maxItems: 2
                          description: "The entries of kubeReserved that the node sizes from its own capacity."
                        replace:
                          type: boolean
                          description: "If true, the content replaces the node's --config file instead of being merged over it."
                        files:
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                type: string
                                maxLength: 253
                                pattern: "^\\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"
                                description: "The key in the ConfigMap, which is also the file's name on the node."
                              content:
                                type: string
                                format: byte
                                description: "The file's content, in base64."
                            required:
                            - name
                            - content
                          maxItems: 64
                          description: "The ConfigMap's other keys. Relative paths in the content refer to them."
                        variants:
                          type: array
                          items:
                            type: object
                            properties:
                              release:
                                type: string
                                maxLength: 128
                                description: "The kubelet release that this variant is for, such as 1.34."
                              configMap:
                                type: object
                                properties:
                                  namespace:
                                    type: string
                                    minLength: 1
                                    maxLength: 253
                                    description: "The ConfigMap's namespace."
                                  name:
                                    type: string
                                    minLength: 1
                                    maxLength: 253
                                    description: "The ConfigMap's name."
                                  uid:
                                    type: string
                                    maxLength: 128
                                    description: "The ConfigMap's UID."
                                  resourceVersion:
                                    type: string
                                    maxLength: 128
                                    description: "The ConfigMap's resourceVersion when this content was first read."
                                  kubeletConfigKey:
                                    type: string
                                    maxLength: 253
                                    pattern: "^\\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"
                                    description: "The key that holds the configuration."
                                required:
                                - namespace
                                - name
                                - uid
                                - resourceVersion
                                - kubeletConfigKey
                                description: "The ConfigMap that this variant was read from."
                              content:
                                type: string
                                maxLength: 32768
                                description: "A partial KubeletConfiguration as JSON text, in which null unsets a value. A key such as `--max-pods` sets that flag, or removes it."
                              files:
                                type: array
                                items:
                                  type: object
                                  properties:
                                    name:
                                      type: string
                                      maxLength: 253
                                      pattern: "^\\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"
                                      description: "The key in the ConfigMap, which is also the file's name on the node."
                                    content:
                                      type: string
                                      format: byte
                                      description: "The file's content, in base64."
                                  required:
                                  - name
                                  - content
                                maxItems: 64
                                description: "The ConfigMap's other keys. Relative paths in the content refer to them."
                            required:
                            - release
                            - configMap
                            - content
                          maxItems: 16
                          description: "The content for each kubelet release. If there are any, the node uses its release's."
                      required:
                      - profile
                      - revision
                      - content
                    maxItems: 32
                    description: "The revisions to run, lowest priority first. An empty list means the local configuration."
                  soak:
                    type: string
                    minLength: 2
                    maxLength: 32
                    pattern: "^([0-9]{1,6}(\\.[0-9]{1,3})?h)?([0-9]{1,6}(\\.[0-9]{1,3})?m)?([0-9]{1,6}(\\.[0-9]{1,3})?s)?([0-9]{1,6}(\\.[0-9]{1,3})?ms)?$"
                    description: "How long the node must stay healthy before the assignment becomes last-known-good."
                    default: "10m"
                  acknowledge:
                    type: array
                    items:
                      type: string
                      maxLength: 128
                      minLength: 1
                    maxItems: 64
                    description: "The rules that must not stop this change."
                  acknowledgedBy:
                    type: object
                    additionalProperties:
                      type: array
                      items:
                        type: string
                        maxLength: 128
                        minLength: 1
                      maxItems: 64
                    description: "The rules that each of the node's profiles acknowledges. A profile's entry excuses only its own values, and errors that the node has already."
                  retry:
                    type: string
                    maxLength: 128
                    description: "A new value makes the node try a failed assignment again."
                  restart:
                    type: string
                    maxLength: 128
                    description: "A new value lets one restart activate the edits that others have made on the node."
                  drained:
                    type: boolean
                    description: "The controller has drained the node for this assignment."
                  parked:
                    type: boolean
                    description: "The node was held and has given up its rollout slot. It keeps checking, with no restart."
                  probe:
                    type: boolean
                    description: "The node is a canary, and promotes the change only after a probe pod has worked on it."
                  completed:
                    type: boolean
                    description: "The rollout of these revisions is complete. So the node leaves out any value that its kubelet release refuses, as it does after an upgrade."
                required:
                - revisions
                description: "What the node should run. If absent, the node keeps what it has."
              frozen:
                type: boolean
                description: "The agent starts and promotes nothing. It still undoes a trial that stops the kubelet."
              answerBy:
                type: string
                format: date-time
                description: "If the node has not answered this spec by this time, on the API server's clock, the controller assumes that it has no agent."
              steps:
                type: array
                items:
                  type: object
                  properties:
                    profile:
                      type: string
                      minLength: 1
                      maxLength: 253
                      description: "The KubeletProfile that makes the change."
                    rollout:
                      type: string
                      maxLength: 128
                      description: "The rollout that the step belongs to."
                    role:
                      type: string
                      enum:
                      - Batch
                      - Canary
                      - Join
                      - NoRestart
                      - Parting
                      - Return
                      description: "How the step is paced. Canary and Batch each use a rollout slot. NoRestart applies only if it needs no restart. Join configures a new node. Return takes back a change that was not promoted. Parting leaves a removal for a node that cannot be reached."
                    firstUse:
                      type: string
                      maxLength: 128
                      description: "The rollout of a value that runs for the first time in this step. A failure counts against it."
                    revision:
                      type: string
                      maxLength: 128
                      description: "The revision that the step applies. If absent, the step removes the profile."
                    previous:
                      type: string
                      maxLength: 128
                      description: "The revision that the node had promoted before this step, if any."
                    superseded:
                      type: array
                      items:
                        type: string
                        maxLength: 128
                      maxItems: 8
                      description: "The revisions whose trials this step cut short. The node may just have promoted one of them."
                    restart:
                      type: string
                      maxLength: 128
                      description: "The `rollout restart` request that the step carries out."
                    drainDeadline:
                      type: string
                      format: date-time
                      description: "When the drain times out. It is set while the node is cordoned for this step."
                    drainFailed:
                      type: boolean
                      description: "A drain was tried, but the change is still held. Only a retry drains the node again."
                    outcome:
                      type: string
                      maxLength: 128
                      description: "The node's last state in this step. It is absent until another assignment follows."
                    error:
                      type: object
                      properties:
                        reason:
                          type: string
                          maxLength: 128
                          description: "The cause, as one word for programs."
                        message:
                          type: string
                          maxLength: 2048
                          description: "What is wrong, and what to do."
                        rule:
                          type: string
                          maxLength: 128
                          description: "The rule that was broken. Add it to the profile's `spec.acknowledge` to override it."
                        field:
                          type: string
                          maxLength: 512
                          description: "The field at fault, where one is known."
                        pods:
                          type: array
                          items:
                            type: string
                            maxLength: 512
                          maxItems: 32
                          description: "The pods concerned, as NAMESPACE/NAME."
                        needsDrain:
                          type: boolean
                          description: "Draining the node would let the change go ahead."
                      required:
                      - reason
                      - message
                      description: "The error that the node reported with that outcome."
                    recheckAt:
                      type: string
                      format: date-time
                      description: "When the controller offers the change again, after it withdrew it from a held node."
                  required:
                  - profile
                  - rollout
                  - role
                maxItems: 64
                description: "The latest step of each profile, oldest first."
              uninstall:
                type: string
                enum:
                - Retain
                - Revert
                description: "Tells the agent to remove itself. Revert restores the local configuration, and Retain keeps what the kubelet runs."
            description: "What the controller asks of the node."
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
                description: "The generation of the spec that this status answers."
              state:
                type: string
                maxLength: 128
                description: "What has become of the assigned configuration: Promoted, Trial, Held, Frozen, Refused, RollingBack, RolledBack, Inconclusive, NodeFault or Uninstalled."
              assigned:
                type: object
                properties:
                  name:
                    type: string
                    maxLength: 10240
                    description: "Each PROFILE@REVISION, joined by commas, or `local` if there is none."
                  revisions:
                    type: array
                    items:
                      type: object
                      properties:
                        profile:
                          type: string
                          minLength: 1
                          maxLength: 253
                          description: "The name of the KubeletProfile."
                        revision:
                          type: string
                          maxLength: 128
                          description: "The digest that identifies one version of the profile's content."
                        configMap:
                          type: object
                          properties:
                            namespace:
                              type: string
                              minLength: 1
                              maxLength: 253
                              description: "The ConfigMap's namespace."
                            name:
                              type: string
                              minLength: 1
                              maxLength: 253
                              description: "The ConfigMap's name."
                            uid:
                              type: string
                              maxLength: 128
                              description: "The ConfigMap's UID."
                            resourceVersion:
                              type: string
                              maxLength: 128
                              description: "The ConfigMap's resourceVersion when this content was first read."
                            kubeletConfigKey:
                              type: string
                              maxLength: 253
                              pattern: "^\\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"
                              description: "The key that holds the configuration."
                          required:
                          - namespace
                          - name
                          - uid
                          - resourceVersion
                          - kubeletConfigKey
                          description: "The ConfigMap that the content was read from, if the profile uses one."
                      required:
                      - profile
                      - revision
                    maxItems: 32
                    description: "The revisions that the name lists."
                required:
                - name
                description: "What the node was last asked to run."
              active:
                type: object
                properties:
                  name:
                    type: string
                    maxLength: 10240
                    description: "Each PROFILE@REVISION, joined by commas, or `local` if there is none."
                  revisions:
                    type: array
                    items:
                      type: object
                      properties:
                        profile:
                          type: string
                          minLength: 1
                          maxLength: 253
                          description: "The name of the KubeletProfile."
                        revision:
                          type: string
                          maxLength: 128
                          description: "The digest that identifies one version of the profile's content."
                        configMap:
                          type: object
                          properties:
                            namespace:
                              type: string
                              minLength: 1
                              maxLength: 253
                              description: "The ConfigMap's namespace."
                            name:
                              type: string
                              minLength: 1
                              maxLength: 253
                              description: "The ConfigMap's name."
                            uid:
                              type: string
                              maxLength: 128
                              description: "The ConfigMap's UID."
                            resourceVersion:
                              type: string
                              maxLength: 128
                              description: "The ConfigMap's resourceVersion when this content was first read."
                            kubeletConfigKey:
                              type: string
                              maxLength: 253
                              pattern: "^\\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"
                              description: "The key that holds the configuration."
                          required:
                          - namespace
                          - name
                          - uid
                          - resourceVersion
                          - kubeletConfigKey
                          description: "The ConfigMap that the content was read from, if the profile uses one."
                      required:
                      - profile
                      - revision
                    maxItems: 32
                    description: "The revisions that the name lists."
                required:
                - name
                description: "What the kubelet runs."
              lastKnownGood:
                type: object
                properties:
                  name:
                    type: string
                    maxLength: 10240
                    description: "Each PROFILE@REVISION, joined by commas, or `local` if there is none."
                  revisions:
                    type: array
                    items:
                      type: object
                      properties:
                        profile:
                          type: string
                          minLength: 1
                          maxLength: 253
                          description: "The name of the KubeletProfile."
                        revision:
                          type: string
                          maxLength: 128
                          description: "The digest that identifies one version of the profile's content."
                        configMap:
                          type: object
                          properties:
                            namespace:
                              type: string
                              minLength: 1
                              maxLength: 253
                              description: "The ConfigMap's namespace."
                            name:
                              type: string
                              minLength: 1
                              maxLength: 253
                              description: "The ConfigMap's name."
                            uid:
                              type: string
                              maxLength: 128
                              description: "The ConfigMap's UID."
                            resourceVersion:
                              type: string
                              maxLength: 128
                              description: "The ConfigMap's resourceVersion when this content was first read."
                            kubeletConfigKey:
                              type: string
                              maxLength: 253
                              pattern: "^\\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"
                              description: "The key that holds the configuration."
                          required:
                          - namespace
                          - name
                          - uid
                          - resourceVersion
                          - kubeletConfigKey
                          description: "The ConfigMap that the content was read from, if the profile uses one."
                      required:
                      - profile
                      - revision
                    maxItems: 32
                    description: "The revisions that the name lists."
                required:
                - name
                description: "What the node returns to if a trial fails."
              error:
                type: object
                properties:
                  reason:
                    type: string
                    maxLength: 128
                    description: "The cause, as one word for programs."
                  message:
                    type: string
                    maxLength: 2048
                    description: "What is wrong, and what to do."
                  rule:
                    type: string
                    maxLength: 128
                    description: "The rule that was broken. Add it to the profile's `spec.acknowledge` to override it."
                  field:
                    type: string
                    maxLength: 512
                    description: "The field at fault, where one is known."
                  pods:
                    type: array
                    items:
                      type: string
                      maxLength: 512
                    maxItems: 32
                    description: "The pods concerned, as NAMESPACE/NAME."
                  needsDrain:
                    type: boolean
                    description: "Draining the node would let the change go ahead."
                required:
                - reason
                - message
                description: "What keeps the assigned configuration from being promoted."
              trial:
                type: object
                properties:
                  startedAt:
                    type: string
                    format: date-time
                    description: "When the trial began."
                  endsAt:
                    type: string
                    format: date-time
                    description: "When the node promotes the change if it stays healthy. Absent while the trial is paused."
                required:
                - startedAt
                description: "Present while the active configuration is on trial."
              probe:
                type: object
                properties:
                  id:
                    type: string
                    maxLength: 128
                    description: "Identifies the request. A new value asks for a new pod."
                  image:
                    type: string
                    maxLength: 512
                    description: "The image to run. It is the node's sandbox image, so it needs no registry."
                required:
                - id
                - image
                description: "Present while the agent wants the controller to run a probe pod on the node."
              unchanged:
                type: boolean
                description: "The active assignment changed no effective value, so this node has not tested it."
              outdated:
                type: boolean
                description: "The spec is older than one that the agent has seen, as after a restore of etcd. The agent does not act on it."
              localConfig:
                type: string
                maxLength: 128
                description: "A digest of the node's own kubelet settings and cgroup version, without its name and addresses. Each group of nodes with the same digest gets its own canary."
              features:
                type: array
                items:
                  type: string
                  maxLength: 128
                maxItems: 32
                description: "What the agent understands that an older one does not. With Flags, it may be given a profile that has `spec.flags`."
              launcher:
                type: object
                properties:
                  kind:
                    type: string
                    enum:
                    - k0s
                    - k3s
                    - rke2
                    - systemd
                    description: "With systemd, the kubelet is a service of its own. With rke2 and k0s it is a child of that program, and with k3s it is embedded in it."
                  unit:
                    type: string
                    maxLength: 255
                    pattern: "^\\w[\\w@:.-]*$"
                    description: "The systemd service that it runs under, without `.service`."
                  logFile:
                    type: string
                    maxLength: 4096
                    description: "The file that gets the kubelet's output, if the journal does not."
                  restartsControlPlane:
                    type: boolean
                    description: "A change can restart this node's API server and datastore too, as on a k3s server."
                required:
                - kind
                - unit
                description: "What starts the kubelet, unless that is kubelet.service."
              stalePods:
                type: object
                properties:
                  reason:
                    type: string
                    maxLength: 128
                    description: "The cause, as one word for programs."
                  message:
                    type: string
                    maxLength: 2048
                    description: "What is wrong, and what to do."
                  rule:
                    type: string
                    maxLength: 128
                    description: "The rule that was broken. Add it to the profile's `spec.acknowledge` to override it."
                  field:
                    type: string
                    maxLength: 512
                    description: "The field at fault, where one is known."
                  pods:
                    type: array
                    items:
                      type: string
                      maxLength: 512
                    maxItems: 32
                    description: "The pods concerned, as NAMESPACE/NAME."
                  needsDrain:
                    type: boolean
                    description: "Draining the node would let the change go ahead."
                required:
                - reason
                - message
                description: "The pods that were created under a value that has been taken back, and keep it."
              unapplied:
                type: array
                items:
                  type: object
                  properties:
                    field:
                      type: string
                      maxLength: 512
                      description: "The field that a profile sets."
                    rule:
                      type: string
                      maxLength: 128
                      description: "The rule that names the cause, such as value-masked."
                    message:
                      type: string
                      maxLength: 2048
                      description: "Why the kubelet does not use the value."
                  required:
                  - field
                  - rule
                  - message
                maxItems: 32
                description: "Values of the active assignment that the kubelet does not use."
              drift:
                type: array
                items:
                  type: object
                  properties:
                    kind:
                      type: string
                      maxLength: 128
                      description: "One of WouldNotStart, DropInEdited, RestartPending and LayerEdited."
                    field:
                      type: string
                      maxLength: 512
                      description: "The field or flag, where one is known."
                    file:
                      type: string
                      maxLength: 512
                      description: "The file or command line that has changed."
                    message:
                      type: string
                      maxLength: 2048
                      description: "What has happened."
                  required:
                  - kind
                  - message
                maxItems: 32
                description: "The differences between the assignment, the disk and the running kubelet, worst first."
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      maxLength: 128
                      description: "The name of the condition."
                    status:
                      type: string
                      enum:
                      - "False"
                      - "True"
                      - Unknown
                      description: "Whether the condition is true."
                    reason:
                      type: string
                      maxLength: 128
                      description: "The cause of the status, as one word for programs."
                    message:
                      type: string
                      maxLength: 2048
                      description: "The cause of the status, as a message for people."
                    observedGeneration:
                      type: integer
                      format: int64
                      description: "The generation of the spec that this condition describes."
                    lastTransitionTime:
                      type: string
                      format: date-time
                      description: "When the status last changed."
                  required:
                  - type
                  - status
                  - reason
                maxItems: 16
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                description: "Ready: The assigned configuration is promoted. KubeletHealthy: The kubelet works. Confirmed: /configz shows the active values as predicted, or cannot be read if this is Unknown. Uninstalling: The agent was asked to remove itself. Drifted: `status.drift` is not empty. Frozen: The node is frozen, or its agent is paused. StoreIntact: The agent has not had to rebuild its store since the last promotion."
            description: "What the node's agent reports."
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - metadata
        description: "One node's assignment, written by the controller, and its outcome, written by the agent."
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodekubeletreports.kubedial.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: kubedial.io
  scope: Namespaced
  names:
    kind: NodeKubeletReport
    plural: nodekubeletreports
    singular: nodekubeletreport
    shortNames:
    - nkr
    categories:
    - kubedial
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Kubelet
      type: string
      jsonPath: ".status.kubeletVersion"
      priority: 0
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          status:
            type: object
            properties:
              kubeletVersion:
                type: string
                maxLength: 128
                description: "The version of the kubelet binary that the next start will run."
              launcher:
                type: object
                properties:
                  kind:
                    type: string
                    enum:
                    - k0s
                    - k3s
                    - rke2
                    - systemd
                    description: "With systemd, the kubelet is a service of its own. With rke2 and k0s it is a child of that program, and with k3s it is embedded in it."
                  unit:
                    type: string
                    maxLength: 255
                    pattern: "^\\w[\\w@:.-]*$"
                    description: "The systemd service that it runs under, without `.service`."
                  logFile:
                    type: string
                    maxLength: 4096
                    description: "The file that gets the kubelet's output, if the journal does not."
                  restartsControlPlane:
                    type: boolean
                    description: "A change can restart this node's API server and datastore too, as on a k3s server."
                required:
                - kind
                - unit
                description: "What starts the kubelet."
              layers:
                type: object
                properties:
                  config:
                    type: object
                    properties:
                      path:
                        type: string
                        description: "The file's path on the node."
                      content:
                        type: string
                        format: byte
                        description: "The file's bytes in base64, with secrets redacted. kubedial reads these and not `text`, because the encoding decides whether a kubelet accepts a file."
                      text:
                        type: string
                        description: "The same bytes read as UTF-8, for people. It is used only if there is no `content`."
                      problem:
                        type: string
                        description: "Why the file could not be read, or why the kubelet skips it."
                    required:
                    - path
                    description: "The --config file."
                  dropIns:
                    type: object
                    properties:
                      path:
                        type: string
                        description: "The directory's path on the node."
                      files:
                        type: array
                        items:
                          type: object
                          properties:
                            path:
                              type: string
                              description: "The file's path on the node."
                            content:
                              type: string
                              format: byte
                              description: "The file's bytes in base64, with secrets redacted. kubedial reads these and not `text`, because the encoding decides whether a kubelet accepts a file."
                            text:
                              type: string
                              description: "The same bytes read as UTF-8, for people. It is used only if there is no `content`."
                            problem:
                              type: string
                              description: "Why the file could not be read, or why the kubelet skips it."
                          required:
                          - path
                        maxItems: 256
                        description: "The drop-ins, without kubedial's own."
                      skipped:
                        type: array
                        items:
                          type: object
                          properties:
                            path:
                              type: string
                              description: "The file's path on the node."
                            content:
                              type: string
                              format: byte
                              description: "The file's bytes in base64, with secrets redacted. kubedial reads these and not `text`, because the encoding decides whether a kubelet accepts a file."
                            text:
                              type: string
                              description: "The same bytes read as UTF-8, for people. It is used only if there is no `content`."
                            problem:
                              type: string
                              description: "Why the file could not be read, or why the kubelet skips it."
                          required:
                          - path
                        maxItems: 256
                        description: "The entries that the kubelet ignores."
                      problem:
                        type: string
                        description: "Why the directory could not be read."
                    required:
                    - path
                    description: "The --config-dir directory."
                  flags:
                    type: array
                    items:
                      type: string
                    maxItems: 1024
                    description: "The kubelet's command line, with secrets redacted."
                  flagSources:
                    type: array
                    items:
                      type: object
                      properties:
                        words:
                          type: integer
                          format: int64
                          minimum: 1
                          maximum: 1024
                          description: "How many words there are in the run."
                        file:
                          type: string
                          description: "The unit file or environment file. Empty if it is not known."
                        line:
                          type: integer
                          format: int64
                          description: "The line in that file."
                      required:
                      - words
                    maxItems: 1024
                    description: "Where the words of `flags` are written, in their order."
                  workingDirectory:
                    type: string
                    description: "The kubelet's working directory. Empty if it is /."
                description: "What the kubelet will read at its next start, apart from kubedial's own drop-in."
              facts:
                type: object
                properties:
                  onlineCpus:
                    type: string
                    description: "The online CPUs, as a list such as `0-7`."
                  sockets:
                    type: integer
                    format: int64
                    description: "How many CPU packages there are."
                  numaNodes:
                    type: array
                    items:
                      type: object
                      properties:
                        id:
                          type: integer
                          format: int64
                          description: "The kernel's number for the NUMA node."
                        memoryBytes:
                          type: integer
                          format: int64
                          description: "How much memory the NUMA node has."
                      required:
                      - id
                      - memoryBytes
                    description: "The NUMA nodes."
                  memoryBytes:
                    type: integer
                    format: int64
                    description: "How much memory the host has."
                  ephemeralStorageBytes:
                    type: integer
                    format: int64
                    description: "The capacity of the file system that holds the kubelet's root directory."
                  maxPids:
                    type: integer
                    format: int64
                    description: "How many processes the kernel allows."
                  swapOn:
                    type: boolean
                    description: "Whether any swap is turned on."
                  cgroupVersion:
                    type: integer
                    format: int64
                    description: "The cgroup version: 1 or 2."
                  runtimeCgroupDriver:
                    type: string
                    description: "The container runtime's cgroup driver: systemd or cgroupfs."
                  runtimeReportsCgroupDriver:
                    type: boolean
                    description: "Whether the runtime answers the CRI's RuntimeConfig call, which a newer kubelet obeys."
                  sysctls:
                    type: object
                    additionalProperties:
                      type: string
                    description: "The current sysctls, by dotted name, such as `vm.overcommit_memory`."
                  bootSysctls:
                    type: object
                    additionalProperties:
                      type: string
                    description: "The same sysctls as they will be after the next boot, before a kubelet has set any."
                  portsInUse:
                    type: array
                    items:
                      type: integer
                      format: int64
                    description: "TCP ports on which something other than the kubelet listens."
                  paths:
                    type: object
                    additionalProperties:
                      type: boolean
                    description: "Whether each file, directory or socket that the configuration names exists."
                  fileFaults:
                    type: array
                    items:
                      type: object
                      properties:
                        use:
                          type: string
                          description: "What the kubelet reads the file for, such as `client-ca` or `credential-providers`."
                        paths:
                          type: array
                          items:
                            type: string
                          description: "The paths that the configuration gives for that."
                        file:
                          type: string
                          description: "The file at fault."
                        line:
                          type: integer
                          format: int64
                          description: "The line of the fault."
                        message:
                          type: string
                          description: "What is wrong. It never quotes a key, a password or a provider's environment."
                        fix:
                          type: string
                          description: "What to do."
                        fatal:
                          type: boolean
                          description: "Whether it stops the kubelet."
                          default: true
                        releases:
                          type: array
                          items:
                            type: string
                          description: "The releases in which it is a fault, if not in all."
                        gate:
                          type: string
                          description: "The feature gate that makes it harmless."
                      required:
                      - use
                      - paths
                      - file
                      - message
                      - fix
                    description: "What is wrong inside the certificates and other files that the configuration names."
                  cgroups:
                    type: object
                    additionalProperties:
                      type: boolean
                    description: "Whether each cgroup that the configuration names exists."
                  podCidrs:
                    type: array
                    items:
                      type: string
                    description: "The Node's ranges of pod addresses."
                  cpuManagerState:
                    type: string
                    description: "The text of the CPU manager's checkpoint; empty if there is none."
                  memoryManagerState:
                    type: string
                    description: "The text of the memory manager's checkpoint; empty if there is none."
                description: "The host's capacity and settings, as far as they decide whether a kubelet starts."
              policy:
                type: object
                properties:
                  allow:
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 512
                    maxItems: 256
                    description: "The fields that profiles may change freely, even sensitive ones. `*` is every field."
                  deny:
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 512
                    maxItems: 256
                    description: "The fields that they may not change at all. The longest name wins, and deny wins a tie."
                  problem:
                    type: string
                    description: "Why the file cannot be used. Every field is then denied."
                description: "What the node's policy file allows and denies, beyond the default."
              flagsUnavailable:
                type: string
                maxLength: 2048
                description: "Why the node cannot take a profile's `spec.flags`. It is absent if the node can."
              hostUse:
                type: object
                properties:
                  minutes:
                    type: integer
                    format: int64
                    minimum: 0
                    maximum: 9007199254740992
                    description: "For how long the agent has measured, at one reading a minute. It keeps 14 days."
                  memoryBytes:
                    type: object
                    properties:
                      high:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The 99th percentile of the busiest day's readings. For CPU it is the 95th."
                      peak:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The highest reading."
                    required:
                    - high
                    - peak
                    description: "The memory that the kernel and the processes outside pods need, without file cache."
                  millicores:
                    type: object
                    properties:
                      high:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The 99th percentile of the busiest day's readings. For CPU it is the 95th."
                      peak:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The highest reading."
                    required:
                    - high
                    - peak
                    description: "The CPU time that is used outside pods, as the mean of a minute."
                  pids:
                    type: object
                    properties:
                      high:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The 99th percentile of the busiest day's readings. For CPU it is the 95th."
                      peak:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The highest reading."
                    required:
                    - high
                    - peak
                    description: "The processes and threads outside pods."
                  diskBytes:
                    type: object
                    properties:
                      high:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The 99th percentile of the busiest day's readings. For CPU it is the 95th."
                      peak:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The highest reading."
                    required:
                    - high
                    - peak
                    description: "What is taken of the kubelet's file system, other than by pods and images."
                  pods:
                    type: object
                    properties:
                      high:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The 99th percentile of the busiest day's readings. For CPU it is the 95th."
                      peak:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The highest reading."
                    required:
                    - high
                    - peak
                    description: "How many pods there are."
                  podMemoryBytes:
                    type: object
                    properties:
                      high:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The 99th percentile of the busiest day's readings. For CPU it is the 95th."
                      peak:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The highest reading."
                    required:
                    - high
                    - peak
                    description: "The memory that all pods together need."
                  memoryPressure:
                    type: object
                    properties:
                      high:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The 99th percentile of the busiest day's readings. For CPU it is the 95th."
                      peak:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The highest reading."
                    required:
                    - high
                    - peak
                    description: "The percentage of a minute in which some process waited for memory. It needs Linux's PSI."
                  cpuPressure:
                    type: object
                    properties:
                      high:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The 99th percentile of the busiest day's readings. For CPU it is the 95th."
                      peak:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The highest reading."
                    required:
                    - high
                    - peak
                    description: "The same for CPU."
                  ioPressure:
                    type: object
                    properties:
                      high:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The 99th percentile of the busiest day's readings. For CPU it is the 95th."
                      peak:
                        type: integer
                        format: int64
                        minimum: 0
                        maximum: 9007199254740992
                        description: "The highest reading."
                    required:
                    - high
                    - peak
                    description: "The same for disks."
                description: "What the host uses outside its pods. It is brought up to date every six hours, and sooner while the history is young or if the use of memory rises sharply."
              problem:
                type: string
                maxLength: 2048
                description: "Why there are no layers."
            description: "What the node's agent reports."
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - metadata
        description: "One node's own kubelet configuration and host facts, written by its agent on a change."

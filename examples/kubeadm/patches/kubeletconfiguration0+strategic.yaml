maxPods: 140

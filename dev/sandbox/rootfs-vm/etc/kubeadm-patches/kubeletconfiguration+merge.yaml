# Back to what kubeadm gives a node by default.
cgroupDriver: systemd
evictionHard: null
failSwapOn: null
imageGCHighThresholdPercent: null

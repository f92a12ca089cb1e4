# What `kubedial recommend` printed for one small node. See docs/tasks/size-reservations.md.
apiVersion: kubedial.io/v1beta1
kind: KubeletProfile
metadata:
  name: recommended-1cpu-3gi
spec:
  nodeNames: [n1]
  priority: 10
  config:
    evictionHard:
      imagefs.available: 15%
      imagefs.inodesFree: 5%
      memory.available: 150Mi
      nodefs.available: 10%
      nodefs.inodesFree: 5%
    systemReserved: {cpu: 430m, ephemeral-storage: 1792Mi, memory: 1344Mi, pid: "3200"}

# Firecracker alone, on nodes that have /dev/kvm:
#   kubectl label node NODE spacebox.dev/kvm=true
#   kubectl taint node NODE spacebox.dev/kvm=true:NoSchedule     (to keep other pods off it)
settings:
  SPACE_RUNTIMES: firecracker

worker:
  nodeSelector:
    spacebox.dev/kvm: "true"
  tolerations:
    - {key: spacebox.dev/kvm, operator: Exists, effect: NoSchedule}

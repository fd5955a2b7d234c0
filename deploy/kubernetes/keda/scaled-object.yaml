apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: evalstream
spec:
  scaleTargetRef: {name: evalstream}
  # Never 0: idle sessions must still close, and the alerts need a worker's series.
  minReplicaCount: 1
  # KEDA also stops at the number of partitions.
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      # Every change makes the group rebalance, so change seldom.
      behavior:
        scaleUp: {stabilizationWindowSeconds: 120}
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    # For TLS or SASL, add an authenticationRef to a TriggerAuthentication.
    - type: kafka
      metadata:
        # KEDA connects from its own namespace, so this name, and the names that the brokers
        # advertise, must include theirs: SERVICE.NAMESPACE.svc.cluster.local.
        bootstrapServers: kafka.default.svc.cluster.local:9092
        consumerGroup: evalstream
        topic: evalstream.batches
        offsetResetPolicy: earliest
        # Uncommitted messages for each worker. Keep it well above what a worker reads while its
        # slowest call runs, because that much is uncommitted even when it keeps up.
        lagThreshold: "20000"

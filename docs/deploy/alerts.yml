# Prometheus rules. They expect a scrape job named ringmill.
groups:
  - name: ringmill
    rules:
      - alert: RingmillNodeDown
        expr: up{job="ringmill"} == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer" }
      - alert: RingmillPartitionsLeaderless
        expr: max by (job) (ringmill_partitions_leaderless) > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $value }} partitions have no leader; start their nodes" }
      - alert: RingmillPartitionsOffline
        expr: sum by (instance) (ringmill_partitions_offline) > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} has damaged replicas or a disk error; see its log" }
      - alert: RingmillLeaderLackedRecords
        expr: sum by (instance) (increase(ringmill_replica_truncations_refused_total[1h])) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} has committed records that a leader lacked; see its log" }
      - alert: RingmillWritesRefused
        expr: sum by (job) (ringmill_partitions_under_min_isr) > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $value }} partitions refuse acks=all for want of replicas" }
      - alert: RingmillUnderReplicated
        expr: sum by (job) (ringmill_partitions_under_replicated) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $value }} partitions have a replica out of sync" }
      - alert: RingmillDiskFilling
        expr: ringmill_disk_free_bytes / ringmill_disk_total_bytes < 0.15
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk free" }
      - alert: RingmillMemoryFilling
        # New offsets are refused once half of the memory for groups is used.
        expr: >-
          ringmill_memory_pool_used_bytes{pool="groups"} / ringmill_memory_pool_limit_bytes > 0.4
          or ringmill_memory_pool_used_bytes{pool!="offset_maps"} / ringmill_memory_pool_limit_bytes > 0.7
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is running out of memory for {{ $labels.pool }}; raise --memory" }
      - alert: RingmillLimitNear
        expr: ringmill_limit_used / ringmill_limit_max > 0.8
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of its limit on {{ $labels.limit }}" }
      - alert: RingmillShardStalled
        expr: increase(ringmill_stalls_total[10m]) > 0
        labels: { severity: warning }
        annotations: { summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} made no progress for half a second" }
      - alert: RingmillDiskFull
        expr: max by (instance) (ringmill_disk_full) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} refuses writes until its disk has space" }
      - alert: RingmillShardSaturated
        expr: rate(ringmill_cpu_seconds_total[5m]) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has no CPU to spare, unless shard.spin.us is set" }
      - alert: RingmillLagGrowing
        expr: max by (group, topic) (ringmill_group_lag > 10000 and deriv(ringmill_group_lag[15m]) > 0)
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Group {{ $labels.group }} falls behind on {{ $labels.topic }}" }
      - alert: RingmillGroupBehind
        expr: max by (group, topic) (ringmill_group_lag_seconds) > 900
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}" }
      - alert: RingmillNoController
        expr: sum by (job) (ringmill_controller_active) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The cluster has no controller; start its voters" }
      - alert: RingmillIsrFlapping
        expr: sum by (job) (changes(ringmill_isr_shrinks_total[30m])) > 10
        labels: { severity: warning }
        annotations: { summary: "Replicas keep leaving their ISRs; the controller's log says why" }
      - alert: RingmillProduceErrors
        expr: sum by (job, error) (rate(ringmill_request_errors_total{api="Produce"}[5m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Producers keep getting {{ $labels.error }}; `ringmill top` shows which" }
      - alert: RingmillMixedVersions
        expr: count by (job) (count by (job, version) (ringmill_build_info)) > 1
        for: 6h
        labels: { severity: warning }
        annotations: { summary: "The nodes run different versions; finish the upgrade" }
      - alert: RingmillObjectStorageFailing
        expr: max by (instance) (ringmill_remote_failing) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use object storage, so its disk may fill"
          description: "`ringmill cluster status` names the cause."
      - alert: RingmillRestorePointOld
        expr: ringmill_restore_point_age_seconds > 1800
        labels: { severity: warning }
        annotations:
          summary: "A restore would lose more than half an hour of records"
          description: "Look for a partition without a leader, or a transaction that stays open."

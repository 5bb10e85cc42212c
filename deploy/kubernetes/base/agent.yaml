apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: perfleet-agent
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      app.kubernetes.io/name: perfleet-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: perfleet-agent
    spec:
      hostPID: true
      serviceAccountName: perfleet-agent
      automountServiceAccountToken: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: perfleet-agent
          args: [record, --config=/etc/perfleet/agent.ini, --host=$(NODE_NAME)]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            # Kubernetes gives capabilities to no other user.
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Those of deploy/systemd/perfleet-agent.service, and IPC_LOCK for the rings,
              # since a pod cannot raise its limit on locked memory. The seccomp profile of
              # some releases of CRI-O passes perf_event_open only with PERFMON too.
              add: [SYS_ADMIN, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG, LEASE, IPC_LOCK]
            # With those, it passes bpf, pidfd_open and process_vm_readv too.
            seccompProfile:
              type: RuntimeDefault
            # The runtime's profile hides the mappings and the memory of processes that have another.
            appArmorProfile:
              type: Unconfined
          # The BPF maps count as the pod's memory.
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          # Whether this node permits the events of the settings. It waits for no API server.
          startupProbe:
            exec:
              command: [perfleet-agent, check, --config=/etc/perfleet/agent.ini, --kubernetes=no]
            timeoutSeconds: 10
          # Every chunk passes through the spool, whether or not a collector answers.
          livenessProbe:
            exec:
              command: [sh, -c, 'find /var/lib/perfleet-agent/spool -maxdepth 0 -mmin -5 | grep -q .']
            periodSeconds: 60
            timeoutSeconds: 10
          volumeMounts:
            - {name: settings, mountPath: /etc/perfleet, readOnly: true}
            - {name: token, mountPath: /run/secrets/perfleet, readOnly: true}
            - {name: spool, mountPath: /var/lib/perfleet-agent}
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
      volumes:
        - name: settings
          configMap:
            name: perfleet-agent
        - name: token
          secret:
            secretName: perfleet-tokens
            items:
              - {key: agent-token, path: agent-token}
        # On the node, so that chunks outlive the pod.
        - name: spool
          hostPath: {path: /var/lib/perfleet-agent-pod, type: DirectoryOrCreate}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}

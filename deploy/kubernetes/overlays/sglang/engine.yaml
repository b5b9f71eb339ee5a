apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
spec:
  template:
    spec:
      initContainers:
        - name: engine
          image: lmsysorg/sglang:v1.0.1
          command: [python3, -m, sglang.launch_server]
          args:
            - --model-path=Qwen/Qwen3.8-27B
            - --host=127.0.0.1 # only the sidecar is reachable from outside the pod
            - --port=8000
            - --api-key=$(ENGINE_API_KEY)
            - --reasoning-parser=qwen3
            - --tool-call-parser=qwen3_coder
            - --enable-metrics

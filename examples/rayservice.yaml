# A small RayService. Once it is ready: curl http://hello-serve-svc:8000/
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello-code
data:
  hello.py: |
    from ray import serve


    @serve.deployment(ray_actor_options={"num_cpus": 0.1})
    def hello() -> str:
        return "hello"


    app = hello.bind()
---
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: hello
spec:
  serveConfigV2: |
    applications:
      - name: hello
        import_path: hello:app
  rayClusterConfig:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-head
              image: rayproject/ray:2.61.0
              env:
                - {name: PYTHONPATH, value: /code}
              resources:
                requests: {cpu: 500m, memory: 2Gi}
                limits: {cpu: 2, memory: 4Gi}
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - name: code
              configMap: {name: hello-code}

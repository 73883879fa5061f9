{apiVersion: v1, kind: ConfigMap, metadata: {name: fetched, namespace: default}, data: {colour: red}}

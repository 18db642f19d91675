apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.aliquot
spec:
  selectors:
    - cel:
        expression: device.driver == "gpu.aliquot"
---
# kube-scheduler 1.34 crashes on a request for two devices when each has a ResourceSlice to itself,
# so no user may make one. A claim with two requests works.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: aliquot-one-device-a-request
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [resourceclaims, resourceclaimtemplates]
  variables:
    - name: claim
      expression: 'request.resource.resource == "resourceclaims" ? dyn(object).spec : dyn(object).spec.spec'
  validations:
    - expression: >-
        variables.claim.?devices.?requests.orValue([]).all(request,
          (has(request.exactly) ? [request.exactly] : request.firstAvailable).all(choice,
            choice.deviceClassName != "gpu.aliquot" || choice.?count.orValue(0) == 1))
      message: >-
        a request for gpu.aliquot names one device; for more, make one request for each and add the
        constraint distinctAttribute: gpu.aliquot/id
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: aliquot-one-device-a-request
spec:
  policyName: aliquot-one-device-a-request
  validationActions: [Deny]

<?xml version="1.0"?>
<allocations>
  <defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
  <queue name="a">
    <minResources>1024 mb, 2 vcores</minResources>
    <maxResources>50%</maxResources>
    <weight>2.5</weight>
    <maxRunningApps>5</maxRunningApps>
    <queue name="b" type="parent"><aclSubmitApps>ana staff</aclSubmitApps></queue>
  </queue>
  <queuePlacementPolicy><rule name="default" queue="a"/></queuePlacementPolicy>
</allocations>

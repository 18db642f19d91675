<configuration>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>a,b</value></property>
  <property><name>yarn.scheduler.capacity.root.a.capacity</name><value>30</value></property>
  <property><name>yarn.scheduler.capacity.root.a.maximum-capacity</name><value>80</value></property>
  <property><name>yarn.scheduler.capacity.root.b.capacity</name><value>70</value></property>
  <property><name>yarn.scheduler.capacity.root.b.queues</name><value>c,d</value></property>
  <property><name>yarn.scheduler.capacity.root.b.c.capacity</name><value>2w</value></property>
  <property><name>yarn.scheduler.capacity.root.b.d.capacity</name><value>1w</value></property>
  <property><name>yarn.scheduler.capacity.root.a.user-limit-factor</name><value>2</value></property>
  <property><name>yarn.scheduler.capacity.root.a.acl_submit_applications</name><value>ana,bo staff</value></property>
</configuration>

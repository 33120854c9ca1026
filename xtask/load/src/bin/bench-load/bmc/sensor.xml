 <interface name="xyz.openbmc_project.Sensor.Value">
  <property name="Value" type="d" access="readwrite"/>
  <property name="MaxValue" type="d" access="read"/>
  <property name="MinValue" type="d" access="read"/>
  <property name="Unit" type="s" access="read"/>
 </interface>
 <interface name="xyz.openbmc_project.Sensor.Threshold.Critical">
  <property name="CriticalHigh" type="d" access="readwrite"/>
  <property name="CriticalLow" type="d" access="readwrite"/>
  <property name="CriticalAlarmHigh" type="b" access="read"/>
  <property name="CriticalAlarmLow" type="b" access="read"/>
 </interface>
 <interface name="xyz.openbmc_project.State.Decorator.Availability">
  <property name="Available" type="b" access="readwrite"/>
 </interface>

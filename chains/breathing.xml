<?xml version="1.0" encoding="UTF-8"?>
<!-- A free-breathing scout with navigators: the breathing model for later scans. -->
<configuration>
  <version>2</version>
  <readers>
    <reader><dll>gadgetron_core_readers</dll><classname>AcquisitionReader</classname></reader>
    <reader><dll>gadgetron_core_readers</dll><classname>WaveformReader</classname></reader>
    <reader><dll>gadgetron_core_readers</dll><classname>ImageReader</classname></reader>
  </readers>
  <writers>
    <writer><dll>gadgetron_core_writers</dll><classname>ImageWriter</classname></writer>
  </writers>
  <stream>
    <!-- Gadgetron's own gadgets drop navigators, so the raw data is passed on as it is. -->
    <external>
      <execute type="python" name="stillheart.gadgets.execute" target="run"/>
      <configuration>
        <property name="pipeline" value="breathing"/>
      </configuration>
    </external>
  </stream>
</configuration>

<?xml version="1.0" encoding="UTF-8"?>
<!-- Motion correction, then the mean of each slice. Gadgetron passes the raw data on for Stillheart to reconstruct. -->
<configuration>
  <version>2</version>
  <readers>
    <reader><dll>gadgetron_core_readers</dll><classname>AcquisitionReader</classname></reader>
    <reader><dll>gadgetron_core_readers</dll><classname>WaveformReader</classname></reader>
  </readers>
  <writers>
    <writer><dll>gadgetron_core_writers</dll><classname>ImageWriter</classname></writer>
  </writers>
  <stream>
    <external>
      <execute type="python" name="stillheart.gadgets.execute" target="run"/>
      <configuration>
        <property name="pipeline" value="mean"/>
      </configuration>
    </external>
  </stream>
</configuration>

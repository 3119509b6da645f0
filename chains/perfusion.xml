<?xml version="1.0" encoding="UTF-8"?>
<!-- First-pass perfusion: slice updates, motion correction, then flow maps. -->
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
    <gadget><dll>gadgetron_mricore</dll><classname>NoiseAdjustGadget</classname></gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>AsymmetricEchoAdjustROGadget</classname></gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>RemoveROOversamplingGadget</classname></gadget>
    <!-- A trigger on a counter would hold each frame until the next one began. -->
    <gadget>
      <dll>gadgetron_mricore</dll><classname>FlagTriggerGadget</classname>
      <property name="trigger_flags" value="last_in_slice"/>
    </gadget>
    <gadget>
      <dll>gadgetron_mricore</dll><classname>BucketToBufferGadget</classname>
      <property name="N_dimension" value="set"/>
      <property name="S_dimension" value="contrast"/>
      <property name="split_slices" value="false"/>
      <property name="ignore_segment" value="true"/>
    </gadget>
    <!-- Otherwise the first slice's calibration would serve every slice. -->
    <gadget>
      <dll>gadgetron_mricore</dll><classname>GenericReconCartesianReferencePrepGadget</classname>
      <property name="prepare_ref_always" value="true"/>
    </gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>GenericReconCartesianGrappaGadget</classname></gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>GenericReconPartialFourierHandlingPOCSGadget</classname></gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>GenericReconKSpaceFilteringGadget</classname></gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>GenericReconFieldOfViewAdjustmentGadget</classname></gadget>
    <!-- The image arrays are not split, because they carry the readouts' headers, which show a partial frame. -->
    <external>
      <execute type="python" name="stillheart.gadgets.execute" target="run"/>
      <configuration>
        <property name="pipeline" value="perfusion"/>
        <property name="calibrates_each_frame" value="true"/>
      </configuration>
    </external>
  </stream>
</configuration>

<?xml version="1.0" encoding="UTF-8"?>
<!-- Free-breathing late enhancement: motion correction, then the mean of the shots and PSIR. -->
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
    <!-- A shot and its reference must share their coil maps, or the sign is lost. So they stay in one bucket. -->
    <gadget>
      <dll>gadgetron_mricore</dll><classname>AcquisitionAccumulateTriggerGadget</classname>
      <property name="trigger_dimension" value="slice"/>
    </gadget>
    <!-- Each average and each repetition gets a buffer of its own, so no k-space is averaged. -->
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
      <property name="average_all_ref_N" value="true"/>
      <property name="average_all_ref_S" value="true"/>
    </gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>GenericReconCartesianGrappaGadget</classname></gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>GenericReconPartialFourierHandlingPOCSGadget</classname></gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>GenericReconKSpaceFilteringGadget</classname></gadget>
    <gadget><dll>gadgetron_mricore</dll><classname>GenericReconFieldOfViewAdjustmentGadget</classname></gadget>
    <!-- The image arrays are not split, because they carry the readouts' headers, which show a partial frame. -->
    <external>
      <execute type="python" name="stillheart.gadgets.execute" target="run"/>
      <configuration>
        <property name="pipeline" value="average"/>
        <property name="calibrates_each_frame" value="true"/>
      </configuration>
    </external>
  </stream>
</configuration>

<?xml version="1.0" encoding="UTF-8"?>
<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
  <subjectInformation><patientID>simulated-{{ seed }}</patientID></subjectInformation>
  <studyInformation><studyInstanceUID>2.25.1{{ seed }}</studyInstanceUID></studyInformation>
  <measurementInformation>
    <measurementID>simulated_{{ seed }}_0_{{ protocol.name }}</measurementID>
    <patientPosition>HFS</patientPosition>
    <protocolName>simulated {{ protocol.name }}</protocolName>
    <frameOfReferenceUID>{{ frame_of_reference }}</frameOfReferenceUID>
  </measurementInformation>
  <acquisitionSystemInformation>
    <systemVendor>Stillheart simulator</systemVendor>
    <systemFieldStrength_T>{{ field_t }}</systemFieldStrength_T>
    <relativeReceiverNoiseBandwidth>1</relativeReceiverNoiseBandwidth>
    <receiverChannels>{{ samplings[0].n_coils }}</receiverChannels>
  </acquisitionSystemInformation>
  <experimentalConditions><H1resonanceFrequency_Hz>{{ frequency_hz }}</H1resonanceFrequency_Hz></experimentalConditions>
  {%- for sampling in samplings %}
  <encoding>
    {%- for space, factor in [("encodedSpace", oversampling), ("reconSpace", 1)] %}
    <{{ space }}>
      <matrixSize><x>{{ factor * sampling.shape[1] }}</x><y>{{ sampling.shape[0] }}</y><z>1</z></matrixSize>
      <fieldOfView_mm><x>{{ factor * plane.size_mm[1] }}</x><y>{{ plane.size_mm[0] }}</y><z>{{ plane.thickness_mm }}</z></fieldOfView_mm>
    </{{ space }}>
    {%- endfor %}
    <encodingLimits>
      <kspace_encoding_step_1>
        <minimum>{{ sampling.first_line }}</minimum><maximum>{{ sampling.shape[0] - 1 }}</maximum><center>{{ sampling.shape[0] // 2 }}</center>
      </kspace_encoding_step_1>
      {%- for counter in ["kspace_encoding_step_2", "average", "slice", "contrast", "phase", "repetition", "set", "segment"] %}
      <{{ counter }}><minimum>0</minimum><maximum>{{ last_counters.get(counter, 0) }}</maximum><center>0</center></{{ counter }}>
      {%- endfor %}
    </encodingLimits>
    <trajectory>cartesian</trajectory>
    <parallelImaging>
      <accelerationFactor>
        <kspace_encoding_step_1>{{ sampling.acceleration }}</kspace_encoding_step_1>
        <kspace_encoding_step_2>1</kspace_encoding_step_2>
      </accelerationFactor>
      <calibrationMode>{{ sampling.calibration }}</calibrationMode>
      {%- if sampling.calibration == "interleaved" %}
      <interleavingDimension>{{ {"perfusion": "repetition", "breathing": "repetition", "tagging": "phase"}.get(protocol.name, "other") }}</interleavingDimension>
      {%- endif %}
    </parallelImaging>
  </encoding>
  {%- endfor %}
  {%- if protocol.n_navigators %}
  <encoding>
    {%- for space, factor in [("encodedSpace", oversampling), ("reconSpace", 1)] %}
    <{{ space }}>
      <matrixSize><x>{{ factor * navigator.N_PIXELS }}</x><y>1</y><z>1</z></matrixSize>
      <fieldOfView_mm><x>{{ factor * navigator.LENGTH_MM }}</x><y>{{ navigator.WIDTH_MM }}</y><z>{{ navigator.WIDTH_MM }}</z></fieldOfView_mm>
    </{{ space }}>
    {%- endfor %}
    <encodingLimits>
      <kspace_encoding_step_1><minimum>0</minimum><maximum>0</maximum><center>0</center></kspace_encoding_step_1>
    </encodingLimits>
    <trajectory>cartesian</trajectory>
  </encoding>
  {%- endif %}
  <sequenceParameters>
    <TR>{{ line_ms }}</TR>
    {%- for ti_ms in protocol.listed_ti_ms %}
    <TI>{{ ti_ms }}</TI>
    {%- endfor %}
  </sequenceParameters>
  <userParameters>
    <userParameterLong><name>NumOfProtonDensityImages</name><value>{{ protocol.n_proton_density }}</value></userParameterLong>
    <userParameterDouble><name>NominalInterval</name><value>{{ beat_ms }}</value></userParameterDouble>
    {%- for name, value in stated.items() if value is not string %}
    <userParameterDouble><name>{{ name }}</name><value>{{ value }}</value></userParameterDouble>
    {%- endfor %}
    {%- for name, value in stated.items() if value is string %}
    <userParameterString><name>{{ name }}</name><value>{{ value }}</value></userParameterString>
    {%- endfor %}
  </userParameters>
</ismrmrdHeader>

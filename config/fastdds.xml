<?xml version="1.0" encoding="UTF-8"?>
<!-- For the process that PUBLISHES raw images. Fast DDS's default shared-memory segment is 512 KB, less than one
     frame, so a best-effort camera loses most of them. UDP stays on every interface, for the topside computer,
     and drops what a full tether cannot take instead of stalling the process.
     export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>frames_in_memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <port_queue_capacity>2048</port_queue_capacity>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>network</transport_id>
      <type>UDPv4</type>
      <non_blocking_send>true</non_blocking_send>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>frames_in_memory</transport_id>
        <transport_id>network</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>

<?xml version="1.0" encoding="UTF-8"?>
<!-- For the process that PUBLISHES raw images. Fast DDS's default shared-memory segment is 512 KB, less than one
     frame, so a best-effort camera loses most of them. This adds a larger segment and no network transport, so ROS
     reaches exactly as far as it did without it.
     export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>frames_in_memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <port_queue_capacity>2048</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>frames_in_memory</transport_id>
      </userTransports>
      <useBuiltinTransports>true</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>

<robot name="arm">
  <link name="base">
    <inertial>
      <origin xyz="0 0 0.025" />
      <mass value="1.5" />
      <inertia ixx="0.0016625" iyy="0.0016625" izz="0.0027" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0.025" />
      <geometry>
        <cylinder radius="0.06" length="0.05" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0.025" />
      <geometry>
        <cylinder radius="0.06" length="0.05" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <link name="turret">
    <inertial>
      <origin xyz="0 0 0.03" />
      <mass value="0.6" />
      <inertia ixx="0.000485" iyy="0.000485" izz="0.00048" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0.03" />
      <geometry>
        <cylinder radius="0.04" length="0.07" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0.03" />
      <geometry>
        <cylinder radius="0.04" length="0.07" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <joint name="waist" type="revolute">
    <parent link="base" />
    <child link="turret" />
    <origin xyz="0 0 0.05" />
    <axis xyz="0 0 1" />
    <limit lower="-3" upper="3" effort="20" velocity="8" />
  </joint>
  <link name="upper_arm">
    <inertial>
      <origin xyz="0 0 0.14" />
      <mass value="0.8" />
      <inertia ixx="0.0057733" iyy="0.0057133" izz="0.00027333" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0.14" />
      <geometry>
        <box size="0.04 0.05 0.29" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0.14" />
      <geometry>
        <box size="0.04 0.05 0.29" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="shoulder" type="revolute">
    <parent link="turret" />
    <child link="upper_arm" />
    <origin xyz="0 0 0.06" />
    <axis xyz="0 1 0" />
    <limit lower="-1.9" upper="1.9" effort="30" velocity="8" />
  </joint>
  <link name="forearm">
    <inertial>
      <origin xyz="0 0 0.125" />
      <mass value="0.5" />
      <inertia ixx="0.0028833" iyy="0.0028677" izz="0.00011771" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0.125" />
      <geometry>
        <box size="0.035 0.04 0.26" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0.125" />
      <geometry>
        <box size="0.035 0.04 0.26" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm" />
    <child link="forearm" />
    <origin xyz="0 0 0.28" />
    <axis xyz="0 1 0" />
    <limit lower="-2.6" upper="2.6" effort="20" velocity="8" />
  </joint>
  <link name="wrist">
    <inertial>
      <origin xyz="0 0 0.025" />
      <mass value="0.15" />
      <inertia ixx="4.34e-05" iyy="4.34e-05" izz="2.43e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0.025" />
      <geometry>
        <cylinder radius="0.018" length="0.05" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0.025" />
      <geometry>
        <cylinder radius="0.018" length="0.05" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="pitch" type="revolute">
    <parent link="forearm" />
    <child link="wrist" />
    <origin xyz="0 0 0.25" />
    <axis xyz="0 1 0" />
    <limit lower="-2" upper="2" effort="8" velocity="8" />
  </joint>
  <link name="hand">
    <inertial>
      <origin xyz="0 0 0.01" />
      <mass value="0.15" />
      <inertia ixx="0.00015625" iyy="1.625e-05" izz="0.0001625" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0.01" />
      <geometry>
        <box size="0.03 0.11 0.02" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0.01" />
      <geometry>
        <box size="0.03 0.11 0.02" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <joint name="roll" type="revolute">
    <parent link="wrist" />
    <child link="hand" />
    <origin xyz="0 0 0.05" />
    <axis xyz="0 0 1" />
    <limit lower="-3" upper="3" effort="4" velocity="8" />
  </joint>
  <link name="left_finger">
    <inertial>
      <origin xyz="0 0.005 0.025" />
      <mass value="0.03" />
      <inertia ixx="6.5e-06" iyy="7.69e-06" izz="1.69e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0.005 0.025" />
      <geometry>
        <box size="0.024 0.01 0.05" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0.005 0.025" />
      <geometry>
        <box size="0.024 0.01 0.05" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="grip" type="prismatic">
    <parent link="hand" />
    <child link="left_finger" />
    <origin xyz="0 0 0.02" />
    <axis xyz="0 1 0" />
    <limit lower="0" upper="0.045" effort="40" velocity="0.5" />
  </joint>
  <link name="right_finger">
    <inertial>
      <origin xyz="0 -0.005 0.025" />
      <mass value="0.03" />
      <inertia ixx="6.5e-06" iyy="7.69e-06" izz="1.69e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 -0.005 0.025" />
      <geometry>
        <box size="0.024 0.01 0.05" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 -0.005 0.025" />
      <geometry>
        <box size="0.024 0.01 0.05" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="grip_mirror" type="prismatic">
    <parent link="hand" />
    <child link="right_finger" />
    <origin xyz="0 0 0.02" />
    <axis xyz="-0 -1 -0" />
    <limit lower="0" upper="0.045" effort="40" velocity="0.5" />
    <mimic joint="grip" />
  </joint>
</robot>
